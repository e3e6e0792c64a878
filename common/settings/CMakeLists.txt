tessera_library(settings SOURCES settings.cc DEPS tessera_common CLI11::CLI11 PkgConfig::toml)
