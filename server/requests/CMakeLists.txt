tessera_library(requests DEPS tessera_cluster tessera_media absl::random_random OpenSSL::SSL)
