// Convolutions through cuDNN's graph API.
#include <cudnn.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cudnn/Handle.h>

#include "worker/kernels/gpu/runtime.h"

namespace tessera::kernels::gpu {
namespace {

constexpr int64_t kCudnnAlignment = 16;

void CheckCudnn(cudnnStatus_t status) {
  TORCH_CHECK(status == CUDNN_STATUS_SUCCESS, "cuDNN: ", cudnnGetErrorString(status));
}

// Copies share one descriptor, which keeps those that it refers to.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    CheckCudnn(cudnnBackendCreateDescriptor(type, &made));
    own_.reset(made, cudnnBackendDestroyDescriptor);
  }

  cudnnBackendDescriptor_t get() const { return own_.get(); }

  template <typename Value>
  Descriptor& Set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                  const std::vector<Value>& values) {
    CheckCudnn(cudnnBackendSetAttribute(get(), name, type, std::ssize(values), values.data()));
    return *this;
  }
  Descriptor& Integers(cudnnBackendAttributeName_t name, const std::vector<int64_t>& values) {
    return Set(name, CUDNN_TYPE_INT64, values);
  }
  Descriptor& Refer(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& others) {
    std::vector<cudnnBackendDescriptor_t> raw;
    for (const Descriptor& other : others) {
      raw.push_back(other.get());
      parts_.push_back(other.own_);
      parts_.insert(parts_.end(), other.parts_.begin(), other.parts_.end());
    }
    return Set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, raw);
  }

  // False where cuDNN does not support what is described.
  bool TryToFinish() const { return cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }
  Descriptor Finish() const {
    CheckCudnn(cudnnBackendFinalize(get()));
    return *this;
  }

  // Returns how many of `values` it has filled.
  template <typename Value>
  int64_t Get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, Value* values,
              int64_t most) const {
    int64_t count = 0;
    CheckCudnn(cudnnBackendGetAttribute(get(), name, type, most, &count, values));
    return std::min(count, most);
  }

 private:
  std::vector<std::shared_ptr<void>> parts_;
  std::shared_ptr<void> own_;
};

enum TensorId : uint8_t { kInput = 1, kFilter, kBiases, kAddend, kOutput, kConvolved, kAdded };

// shape: [batch, height, width, channels].
Descriptor DescribeTensor(TensorId id, Element element, const std::array<int64_t, 4>& shape) {
  const auto [batch, height, width, channels] = shape;
  const bool is_virtual = id > kOutput;
  const cudnnDataType_t type = is_virtual                  ? CUDNN_DATA_FLOAT
                               : element == Element::kBf16 ? CUDNN_DATA_BFLOAT16
                                                           : CUDNN_DATA_HALF;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .Set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, std::vector{type})
      .Integers(CUDNN_ATTR_TENSOR_DIMENSIONS, {batch, channels, height, width})
      .Integers(CUDNN_ATTR_TENSOR_STRIDES,
                {height * width * channels, 1, width * channels, channels})
      .Integers(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id})
      .Integers(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {kCudnnAlignment})
      .Set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, std::vector<uint8_t>{is_virtual})
      .Finish();
}

Descriptor DescribeConvolution(const Product& product, const Descriptor& y) {
  const Window& window = product.window;
  const Descriptor geometry =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .Set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
               std::vector{CUDNN_DATA_FLOAT})
          .Set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
               std::vector{CUDNN_CROSS_CORRELATION})
          .Integers(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2})
          .Integers(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {window.top, window.left})
          .Integers(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {window.top, window.left})
          .Integers(CUDNN_ATTR_CONVOLUTION_DILATIONS, {1, 1})
          .Integers(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {window.stride, window.stride})
          .Finish();
  const Descriptor x = DescribeTensor(kInput, product.element,
                                      {window.batch, window.height, window.width, product.in});
  const Descriptor filter =
      DescribeTensor(kFilter, product.element, {product.out, window.side, window.side, product.in});
  return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
      .Refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, {x})
      .Refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, {filter})
      .Refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, {y})
      .Refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, {geometry})
      .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, std::vector{1.0F})
      .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, std::vector{0.0F})
      .Finish();
}

Descriptor DescribeSum(const Descriptor& x, const Descriptor& addend, const Descriptor& y) {
  const Descriptor addition =
      Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
          .Set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE,
               std::vector{CUDNN_POINTWISE_ADD})
          .Set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, std::vector{CUDNN_DATA_FLOAT})
          .Finish();
  return Descriptor(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
      .Refer(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {addition})
      .Refer(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {x})
      .Refer(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {addend})
      .Refer(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {y})
      .Finish();
}

// The residual comes before the bias, as in the pattern that cuDNN has ready kernels for.
std::vector<Descriptor> DescribeOperations(const Product& product) {
  const auto like_y = [&](TensorId id) {
    const Window& window = product.window;
    return DescribeTensor(id, product.element,
                          {window.batch, window.out_height, window.out_width, product.out});
  };
  if (product.bias == nullptr) return {DescribeConvolution(product, like_y(kOutput))};
  Descriptor sum = like_y(kConvolved);
  std::vector<Descriptor> operations = {DescribeConvolution(product, sum)};
  if (product.residual != nullptr) {
    const Descriptor added = like_y(kAdded);
    operations.push_back(DescribeSum(sum, like_y(kAddend), added));
    sum = added;
  }
  operations.push_back(DescribeSum(
      sum, DescribeTensor(kBiases, product.element, {1, 1, 1, product.out}), like_y(kOutput)));
  return operations;
}

// Whether it rounds as a plain sum in fp32 does, alike in every run, and needs no compiler: that
// would take about a second for each layer at each new size.
bool IsFitForServing(const Descriptor& configuration) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t raw = engine.get();
  configuration.Get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, &raw, 1);
  std::vector<cudnnBackendNumericalNote_t> numerics(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  numerics.resize(engine.Get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                             numerics.data(), std::ssize(numerics)));
  std::vector<cudnnBackendBehaviorNote_t> behaviour(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  behaviour.resize(engine.Get(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                              behaviour.data(), std::ssize(behaviour)));
  constexpr std::array kInexact = {CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
                                   CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
                                   CUDNN_NUMERICAL_NOTE_FFT, CUDNN_NUMERICAL_NOTE_WINOGRAD,
                                   CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC};
  return std::ranges::find_first_of(numerics, kInexact) == numerics.end() &&
         std::ranges::count(behaviour, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
}

// The engines for one convolution, the likeliest to be fastest first.
class ConvEngines {
 public:
  ConvEngines(const Product& product, cudnnHandle_t handle) : handle_(handle) {
    constexpr int kMostConsidered = 32;
    Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    graph.Set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, std::vector{handle})
        .Refer(CUDNN_ATTR_OPERATIONGRAPH_OPS, DescribeOperations(product));
    if (!graph.TryToFinish()) return;
    heuristics_.Refer(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
        .Set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, std::vector{CUDNN_HEUR_MODE_A});
    if (!heuristics_.TryToFinish()) return;

    std::vector<Descriptor> offered;
    std::array<cudnnBackendDescriptor_t, kMostConsidered> raw = {};
    for (cudnnBackendDescriptor_t& each : raw)
      each = offered.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get();
    const int64_t count = heuristics_.Get(
        CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, raw.data(), kMostConsidered);
    for (const Descriptor& configuration : std::span(offered).first(count)) {
      if (IsFitForServing(configuration)) configurations_.push_back(configuration);
    }
  }

  // Null if there is no such engine, or it cannot run this convolution after all.
  const Descriptor* Plan(int engine) {
    if (engine >= std::ssize(configurations_)) return nullptr;
    auto [entry, is_new] = plans_.try_emplace(engine);
    if (is_new) {
      auto plan = std::make_unique<Descriptor>(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan->Set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, std::vector{handle_})
          .Refer(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {configurations_[engine]});
      if (plan->TryToFinish()) entry->second = std::move(plan);
    }
    return entry->second.get();
  }

 private:
  cudnnHandle_t handle_;
  Descriptor heuristics_{CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR};
  std::vector<Descriptor> configurations_;
  std::map<int, std::unique_ptr<Descriptor>> plans_;
};

}  // namespace

bool LibraryConvolves(const Product& product) {
  for (const void* data : {product.x, product.weight, product.bias, product.residual}) {
    if (reinterpret_cast<uintptr_t>(data) % kCudnnAlignment != 0) return false;
  }
  return product.in % 8 == 0 && product.out % 8 == 0;
}

bool ConvolveInLibrary(const Product& product, int engine) {
  cudnnHandle_t handle = at::native::getCudnnHandle();  // On the current stream.
  const Window& window = product.window;
  const std::tuple shape(product.element, product.in, product.out, window.side, window.stride,
                         window.top, window.left, window.batch, window.height, window.width,
                         product.bias != nullptr, product.residual != nullptr);
  // Never destroyed, since cuDNN may be gone by then.
  thread_local auto& known = *new std::map<std::remove_const_t<decltype(shape)>, ConvEngines>;
  const Descriptor* plan = known.try_emplace(shape, product, handle).first->second.Plan(engine);
  if (plan == nullptr) return false;

  int64_t workspace_bytes = 0;
  plan->Get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &workspace_bytes, 1);
  // Some ask for as much as the activations, which would decide what fits.
  constexpr int64_t kMostWorkspaceBytes = 64 << 20;
  if (workspace_bytes > kMostWorkspaceBytes) return false;
  const c10::DataPtr workspace = at::cuda::getCUDADeviceAllocator()->allocate(workspace_bytes);
  std::vector<int64_t> ids;
  std::vector<const void*> addresses;
  for (const auto& [id, data] : {std::pair(kInput, product.x),
                                 {kFilter, product.weight},
                                 {kBiases, product.bias},
                                 {kAddend, product.residual},
                                 {kOutput, product.y}}) {
    if (data == nullptr) continue;
    ids.push_back(id);
    addresses.push_back(data);
  }
  const Descriptor operands =
      Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
          .Set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses)
          .Integers(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
          .Set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, std::vector{workspace.get()})
          .Finish();
  return cudnnBackendExecute(handle, plan->get(), operands.get()) == CUDNN_STATUS_SUCCESS;
}

}  // namespace tessera::kernels::gpu
