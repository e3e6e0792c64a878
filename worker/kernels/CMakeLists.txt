tessera_library(kernels ATEN SOURCES aten_ops.cc fp8.cc upsample.cc)
