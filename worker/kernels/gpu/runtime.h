// What the fused operations need of the current GPU besides the kernels.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include <c10/core/DeviceType.h>

#include "worker/kernels/gpu/product.h"

namespace tessera::kernels::gpu {

// Where the kernels run. Empty in a build that has none.
std::optional<c10::DeviceType> DeviceType();

// The card and the versions of all that computes on it.
std::string DescribeCard();
int Multiprocessors();

Stream CurrentStream();
bool IsCapturing();

// The card's time for one call of `work` among several that are queued back to back. It waits for
// the stream.
double Seconds(const std::function<void()>& work);

// cuBLASLt multiplies with a bias, and a residual or tanh GELU, and nothing else of a Product.
inline constexpr int kLibraryAlgorithms = 6;
bool LibraryTakes(const Product& product);
// With one of the algorithms that it offers for these sizes. False if it has no such one.
[[nodiscard]] bool MultiplyInLibrary(const Product& product, int algorithm);

// cuDNN convolves in 16 bits, with a bias and a residual, a bias alone, or neither. It does not
// upsample.
inline constexpr int kLibraryEngines = 3;
bool LibraryConvolves(const Product& product);
// With one of the engines that it offers for these sizes. False if it has no such one.
[[nodiscard]] bool ConvolveInLibrary(const Product& product, int engine);

}  // namespace tessera::kernels::gpu
