tessera_library(requests DEPS tessera_cluster tessera_media tessera_net_server tessera_prompt
                              absl::random_random)
