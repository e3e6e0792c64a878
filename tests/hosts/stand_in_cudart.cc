// Preloaded in place of the calls by which a worker finds its GPU. It has one card, of the compute
// capability STAND_IN_CARD, under a driver for the CUDA version STAND_IN_DRIVER.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <string>

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.
cudaError_t cudaDriverGetVersion(int* driverVersion) {
  *driverVersion = std::stoi(std::getenv("STAND_IN_DRIVER"));
  return cudaSuccess;
}
// NOLINTEND(readability-identifier-naming)

cudaError_t cudaGetDeviceCount(int* count) {
  const char* order = std::getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
  std::fprintf(stderr, "launch order: %s\n", order != nullptr ? order : "none");
  int driver = 0;
  cudaDriverGetVersion(&driver);
  *count = 1;
  return driver / 1000 < CUDART_VERSION / 1000 ? cudaErrorInsufficientDriver : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  if (device > 0) return cudaErrorInvalidDevice;
  const int capability = std::stoi(std::getenv("STAND_IN_CARD"));
  *prop = {.name = "Stand-in", .major = capability / 10, .minor = capability % 10};
  return cudaSuccess;
}
