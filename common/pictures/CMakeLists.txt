tessera_library(pictures
  SOURCES exif.cc jpeg.cc pictures.cc png.cc resize.cc webp.cc
  DEPS tessera_common PkgConfig::jpeg PkgConfig::spng PkgConfig::webp)
