tessera_library(media DEPS tessera_base PkgConfig::jpeg PkgConfig::spng PkgConfig::webp ZLIB::ZLIB)
