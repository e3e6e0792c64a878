tessera_library(kernels ATEN SOURCES aten_ops.cc upsample.cc)
