tessera_library(flags
  DEPS tessera_model_files tessera_net tessera_topology CLI11::CLI11 PkgConfig::toml)
