// From tensors to what the kernels take.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>

#include <ATen/ATen.h>

#include "worker/kernels/gpu/kernels.h"

namespace tessera::kernels {

inline bool IsElement(at::ScalarType dtype) {
  return dtype == at::kFloat || dtype == at::kHalf || dtype == at::kBFloat16;
}

// Whether a kernel can read x and, as the same type, whichever of `others` are defined.
inline bool AreAlike(const at::Tensor& x, std::initializer_list<at::Tensor> others) {
  const at::ScalarType dtype = x.scalar_type();
  return IsElement(dtype) && x.dim() > 0 && x.numel() > 0 &&
         std::ranges::all_of(others, [&](const at::Tensor& other) {
           return !other.defined() ||
                  (other.scalar_type() == dtype && other.device() == x.device());
         });
}

inline bool HasShape(const at::Tensor& x, at::IntArrayRef shape) {
  return x.defined() && x.sizes() == shape;
}

inline gpu::Element ElementOf(const at::Tensor& x) {
  if (x.scalar_type() == at::kFloat) return gpu::Element::kFp32;
  return x.scalar_type() == at::kHalf ? gpu::Element::kFp16 : gpu::Element::kBf16;
}

inline std::string NameOf(gpu::Element element) {
  return element == gpu::Element::kFp32 ? "fp32" : element == gpu::Element::kFp16 ? "fp16" : "bf16";
}

inline int64_t RowsOf(const at::Tensor& x) { return x.numel() / x.size(-1); }

inline at::DimVector WithChannels(const at::Tensor& x, int64_t channels) {
  at::DimVector shape(x.sizes());
  shape.back() = channels;
  return shape;
}

inline const void* DataOf(const at::Tensor& x) {
  return x.defined() ? x.const_data_ptr() : nullptr;
}
inline float* FloatsOf(const at::Tensor& x) { return x.defined() ? x.data_ptr<float>() : nullptr; }

// x broadcast to `shape` and contiguous. Throws if it does not broadcast.
inline at::Tensor Dense(const at::Tensor& x, at::IntArrayRef shape) {
  if (!x.defined()) return x;
  return x.sizes() == shape ? x.contiguous() : x.expand(shape).contiguous();
}

// Like Dense, but it leaves the gaps between rows, as in a slice of wider ones.
inline at::Tensor DenseRows(const at::Tensor& x, int64_t rows, int64_t columns) {
  if (!x.defined()) return x;
  const at::Tensor whole = x.expand({rows, columns});
  return whole.stride(1) == 1 ? whole : whole.contiguous();
}

// Of the result of DenseRows.
inline gpu::PerSample<void> PerSampleOf(const at::Tensor& rows) {
  return {DataOf(rows), rows.defined() && rows.size(0) > 1 ? rows.stride(0) : 0};
}

inline bool IsAligned(const at::Tensor& x) {
  return reinterpret_cast<uintptr_t>(DataOf(x)) % 16 == 0;
}

// Whether x is contiguous but for gaps between its samples, as a run of a buffer's tokens is.
inline bool HasDenseSamples(const at::Tensor& x) {
  return x.is_contiguous() || (x.dim() > 1 && x[0].is_contiguous());
}

// Like Dense, but it leaves such gaps.
inline at::Tensor DenseSamples(const at::Tensor& x, at::IntArrayRef shape) {
  if (!x.defined()) return x;
  const at::Tensor whole = x.sizes() == shape ? x : x.expand(shape);
  return HasDenseSamples(whole) ? whole : whole.contiguous();
}

inline int64_t SamplesOf(const at::Tensor& x) { return x.dim() > 1 ? x.size(0) : 1; }

// Of the result of DenseSamples.
inline gpu::Rows RowsIn(const at::Tensor& x) {
  return {DataOf(x), x.defined() && SamplesOf(x) > 1 ? x.stride(0) : 0};
}

inline gpu::RowShape RowShapeOf(const at::Tensor& x, int64_t channels) {
  return {ElementOf(x), RowsOf(x), RowsOf(x) / SamplesOf(x), channels};
}

}  // namespace tessera::kernels
