tessera_library(base
  DEPS absl::statusor absl::strings absl::str_format absl::time ICU::uc
       nlohmann_json::nlohmann_json OpenSSL::Crypto Threads::Threads)
