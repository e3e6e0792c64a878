tessera_library(pictures
  SOURCES animation.cc exif.cc jpeg.cc mask.cc pictures.cc png.cc png_writer.cc resize.cc webp.cc
  DEPS tessera_common PkgConfig::jpeg PkgConfig::spng PkgConfig::webp ZLIB::ZLIB)
