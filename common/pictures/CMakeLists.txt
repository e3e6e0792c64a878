tessera_library(pictures
  SOURCES animation.cc exif.cc jpeg.cc pictures.cc png.cc resize.cc webp.cc
  DEPS tessera_common PkgConfig::jpeg PkgConfig::spng PkgConfig::webp)
