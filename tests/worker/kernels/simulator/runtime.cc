// A CPU in the place of the GPU. Each library call, and each kernel on Hopper's tensor cores, is
// one plain stand-in that keeps the contract in ATen. That checks its callers, and nothing of what
// it stands for.
#include "worker/kernels/gpu/runtime.h"

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <stdexcept>
#include <string_view>

#include <ATen/ATen.h>

#include "tests/worker/kernels/simulator/launches.h"
#include "worker/kernels/aten_ops.h"
#include "worker/kernels/gpu/hopper/attention.h"
#include "worker/kernels/gpu/hopper/product.h"

namespace tessera::kernels::gpu {
namespace {

namespace simulator = testing::simulator;

int64_t library_calls = 0;

struct LibraryCall {
  LibraryCall() {
    ++simulator::launches;
    ++library_calls;
    simulator::is_in_library = true;
  }
  ~LibraryCall() { simulator::is_in_library = false; }
};

at::ScalarType DtypeOf(Element element) {
  constexpr std::array kDtypes = {at::kFloat, at::kHalf, at::kBFloat16};
  return kDtypes.at(static_cast<size_t>(element));
}

// In fp32. Undefined for a null pointer.
at::Tensor Read(const void* data, at::IntArrayRef shape, at::ScalarType dtype) {
  if (data == nullptr) return {};
  return at::from_blob(const_cast<void*>(data), shape, dtype).to(at::kFloat);
}

// Of x, [batch, height, width, in], by filters, [out, side, side, in].
at::Tensor Convolve(const Window& window, const at::Tensor& x, const at::Tensor& filters) {
  const auto with = [&](const at::Tensor& filter, int64_t top, int64_t left) {
    const int64_t reach = filter.size(1) - window.stride;
    const int64_t bottom = window.out_height * window.stride + reach - top - window.height;
    const int64_t right = window.out_width * window.stride + reach - left - window.width;
    const at::Tensor padded = at::constant_pad_nd(x, {0, 0, left, right, top, bottom});
    return ChannelsLast(
        at::conv2d(ChannelsFirst(padded), ChannelsFirst(filter), /*bias=*/{}, window.stride));
  };
  if (!window.upsamples) return with(filters, window.top, window.left);
  const std::vector<at::Tensor> copies = filters.chunk(4);
  return at::stack({at::stack({with(copies[0], 1, 1), with(copies[1], 1, 0)}, 3),
                    at::stack({with(copies[2], 0, 1), with(copies[3], 0, 0)}, 3)},
                   2);
}

at::Tensor StandIn(const Product& product) {
  const LibraryCall call;
  const Window& window = product.window;
  const at::ScalarType dtype = DtypeOf(product.element);
  const at::ScalarType operand = product.is_fp8() ? at::kFloat8_e4m3fn : dtype;
  const int64_t outputs = product.outputs();
  at::Tensor y;
  if (window.side == 0) {
    y = at::linear(Read(product.x, {product.rows, product.in}, operand),
                   Read(product.weight, {outputs, product.in}, operand));
  } else {
    const int64_t side = window.upsamples ? 2 : window.side;
    y = Convolve(window,
                 Read(product.x, {window.batch, window.height, window.width, product.in}, operand),
                 Read(product.weight,
                      {outputs * (window.upsamples ? 4 : 1), side, side, product.in}, operand))
            .reshape({-1, outputs});
  }
  if (product.is_fp8()) {
    y *= Read(product.x_scales, {window.side == 0 ? product.rows : 1, 1}, at::kFloat) *
         Read(product.weight_scales, outputs, at::kFloat);
  }
  if (product.bias != nullptr) y += Read(product.bias, outputs, dtype);
  y = AtenOps().Activate(y, product.activation);
  if (product.gate.data != nullptr) {
    const at::Tensor gates = at::from_blob(const_cast<void*>(product.gate.data),
                                           {product.rows / product.sample_rows, product.out},
                                           {product.gate.stride, 1}, dtype);
    y *= gates.repeat_interleave(product.sample_rows, 0);
  }
  if (product.residual != nullptr) y += Read(product.residual, y.sizes(), dtype);
  return at::from_blob(product.y, y.sizes(), dtype).copy_(y);
}

// SIMULATED_FAULT makes the convolution as bad as a kernel can be on a card that nobody has tried.
void InjectFault(const at::Tensor& y) {
  const char* setting = std::getenv("SIMULATED_FAULT");
  const std::string_view fault = setting != nullptr ? setting : "";
  if (fault == "wrong") y[-1][-1].add_(1);
  if (fault == "nan") y[0][0].fill_(NAN);
  if (fault == "error") throw std::runtime_error("cannot launch a kernel: a simulated fault");
  if (fault == "crash") std::abort();
  while (fault == "hang") pause();
}

}  // namespace

std::optional<c10::DeviceType> DeviceType() { return at::kCPU; }
std::string DescribeCard() { return "A simulated card"; }
int Multiprocessors() { return 1; }
Stream CurrentStream() { return nullptr; }
bool IsCapturing() { return false; }

// A launch costs a second, so the way with the fewest wins, and the first of those. ATen's are not
// seen, and so count as many.
double Seconds(const std::function<void()>& work) {
  constexpr double kUnseen = 100;
  const int64_t before = simulator::launches;
  const int64_t calls_before = library_calls;
  work();
  return static_cast<double>(simulator::launches - before) +
         (library_calls == calls_before ? kUnseen : 0);
}

bool LibraryTakes(const Product& product) { return product.in % 8 == 0; }

bool MultiplyInLibrary(const Product& product, int algorithm) {
  const bool activates = product.activation == Activation::kTanhGelu && !product.residual;
  if (product.gate.data != nullptr || (product.activation != Activation::kNone && !activates))
    throw std::logic_error("the library has no such epilogue");
  if (algorithm == 0) StandIn(product);
  return algorithm == 0;
}

bool LibraryConvolves(const Product& product) { return product.in % 8 == 0; }

bool ConvolveInLibrary(const Product& product, int engine) {
  return MultiplyInLibrary(product, engine);
}

bool hopper::IsPresent() { return true; }
std::vector<Way> hopper::Tilings(const Product& /*product*/) { return {{"tiles"}}; }

void hopper::Multiply(const Product& product, const std::string& /*tiling*/, Stream /*stream*/) {
  const at::Tensor y = StandIn(product);
  if (product.window.side > 0) InjectFault(y);
}

std::vector<Way> hopper::Tilings(const Attention& /*attention*/) { return {{"tiles"}}; }

void hopper::Attend(const Attention& attention, const std::string& /*tiling*/, Stream /*stream*/) {
  const LibraryCall call;
  const at::ScalarType dtype = DtypeOf(attention.element);
  const int64_t width = attention.heads * Attention::kHeadSize;
  const auto read = [&](const Attention::Tokens& tokens, int64_t channels) {
    return at::from_blob(const_cast<void*>(tokens.data), {attention.batch, tokens.count, channels},
                         {tokens.sample_stride, tokens.token_stride, 1}, dtype)
        .to(at::kFloat);
  };
  const auto [bias, bias_stride] = attention.key_bias;
  const at::Tensor y = AtenOps().Attention(
      read(attention.queries, width), read(attention.keys, 2 * width), Attention::kHeadSize,
      /*causal=*/false,
      bias == nullptr ? at::Tensor()
                      : read({bias, attention.keys.count, bias_stride, 1}, 1).squeeze(2));
  at::from_blob(attention.y, y.sizes(), dtype).copy_(y);
}

}  // namespace tessera::kernels::gpu
