#include "worker/kernels/gpu/runtime.h"

#include <cublasLt.h>

#include <array>
#include <limits>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/Sleep.h>
#include <c10/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>

namespace tessera::kernels::gpu {
namespace {

using Algorithm = cublasLtMatmulHeuristicResult_t;

void Check(cublasStatus_t status) {
  TORCH_CHECK(status == CUBLAS_STATUS_SUCCESS, "cuBLASLt: ", cublasLtGetStatusString(status));
}

// cuBLASLt's matrices are column-major, so to it this is y' = weight x' + bias + residual'.
class Product {
 public:
  Product(const ProductArguments& arguments, cublasComputeType_t compute) : arguments_(arguments) {
    constexpr std::array kTypes = {CUDA_R_32F, CUDA_R_16F, CUDA_R_16BF};  // By Element.
    const cudaDataType_t type = kTypes.at(static_cast<size_t>(arguments.element));
    Check(cublasLtMatrixLayoutInit(&weight_, type, arguments.in, arguments.out, arguments.in));
    Check(cublasLtMatrixLayoutInit(&x_, type, arguments.in, arguments.rows, arguments.in));
    Check(cublasLtMatrixLayoutInit(&y_, type, arguments.out, arguments.rows, arguments.out));
    Check(cublasLtMatmulDescInit(&operation_, compute, CUDA_R_32F));
    Describe(CUBLASLT_MATMUL_DESC_TRANSA, int32_t{CUBLAS_OP_T});
    if (arguments.bias == nullptr) return;
    Describe(CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS});
    Describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, arguments.bias);
  }

  // The likeliest to be fastest first.
  std::vector<Algorithm> Candidates() {
    constexpr int kMostCandidates = 8;
    constexpr uint64_t kMostWorkspaceBytes = 32 << 20;
    // Where the inner dimension is split, the parts' sums stay in fp32.
    constexpr uint32_t kReductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    cublasLtMatmulPreferenceOpaque_t preference;
    Check(cublasLtMatmulPreferenceInit(&preference));
    Check(cublasLtMatmulPreferenceSetAttribute(&preference,
                                               CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                               &kMostWorkspaceBytes, sizeof(kMostWorkspaceBytes)));
    Check(cublasLtMatmulPreferenceSetAttribute(&preference,
                                               CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                               &kReductions, sizeof(kReductions)));
    std::vector<Algorithm> candidates(kMostCandidates);
    int count = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        at::cuda::getCurrentCUDABlasLtHandle(), &operation_, &weight_, &x_, &y_, &y_, &preference,
        kMostCandidates, candidates.data(), &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
    Check(status);
    candidates.resize(count);
    std::erase_if(candidates, [](const Algorithm& a) { return a.state != CUBLAS_STATUS_SUCCESS; });
    return candidates;
  }

  // May be repeated, since y is not read.
  cublasStatus_t Queue(const Algorithm& algorithm) {
    const bool adds = arguments_.residual != nullptr;
    const float alpha = 1;
    const float beta = adds ? 1 : 0;
    const c10::DataPtr workspace =
        at::cuda::getCUDADeviceAllocator()->allocate(algorithm.workspaceSize);
    return cublasLtMatmul(at::cuda::getCurrentCUDABlasLtHandle(), &operation_, &alpha,
                          arguments_.weight, &weight_, arguments_.x, &x_, &beta,
                          adds ? arguments_.residual : arguments_.y, &y_, arguments_.y, &y_,
                          &algorithm.algo, workspace.get(), algorithm.workspaceSize,
                          c10::cuda::getCurrentCUDAStream());
  }

 private:
  template <typename Value>
  void Describe(cublasLtMatmulDescAttributes_t attribute, const Value& value) {
    Check(cublasLtMatmulDescSetAttribute(&operation_, attribute, &value, sizeof(value)));
  }

  ProductArguments arguments_;
  cublasLtMatmulDescOpaque_t operation_;
  cublasLtMatrixLayoutOpaque_t weight_;
  cublasLtMatrixLayoutOpaque_t x_;
  cublasLtMatrixLayoutOpaque_t y_;  // The residual's too.
};

std::optional<Algorithm> Fastest(Product& product) {
  constexpr int kRuns = 5;
  // A small product is over sooner than the next is queued, so the GPU idles until all are.
  constexpr int64_t kHeadStartCycles = 500'000;
  std::optional<Algorithm> fastest;
  float least_time = std::numeric_limits<float>::infinity();
  for (const Algorithm& candidate : product.Candidates()) {
    // This run also loads the kernel.
    if (product.Queue(candidate) != CUBLAS_STATUS_SUCCESS) continue;
    c10::cuda::CUDAEvent start(cudaEventDefault);
    c10::cuda::CUDAEvent end(cudaEventDefault);
    at::cuda::sleep(kHeadStartCycles);
    start.record();
    for (int run = 0; run < kRuns; ++run) Check(product.Queue(candidate));
    end.record();
    end.synchronize();
    if (const float time = start.elapsed_time(end); time < least_time) {
      least_time = time;
      fastest = candidate;
    }
  }
  return fastest;
}

// The heuristics assume this alignment, so what they offer for a shape serves all its products.
bool IsAligned(const ProductArguments& arguments) {
  constexpr uintptr_t kAlignment = 256;
  for (const void* data : {arguments.x, arguments.weight, arguments.bias, arguments.residual,
                           static_cast<const void*>(arguments.y)}) {
    if (reinterpret_cast<uintptr_t>(data) % kAlignment != 0) return false;
  }
  // Other widths have no fast algorithm to find.
  return arguments.in % 8 == 0 && arguments.out % 8 == 0;
}

}  // namespace

Stream CurrentStream() { return c10::cuda::getCurrentCUDAStream().stream(); }

bool Multiply(const ProductArguments& arguments) {
  if (!IsAligned(arguments)) return false;
  const bool tf32 = arguments.element == Element::kFp32 && at::globalContext().allowTF32CuBLAS();
  Product product(arguments, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F);

  const std::tuple shape(c10::cuda::current_device(), arguments.element, tf32, arguments.rows,
                         arguments.in, arguments.out, arguments.bias != nullptr,
                         arguments.residual != nullptr);
  thread_local std::map<decltype(shape), std::optional<Algorithm>> chosen;
  auto choice = chosen.find(shape);
  if (choice == chosen.end()) {
    if (c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None) {
      const std::vector<Algorithm> candidates = product.Candidates();
      return !candidates.empty() && product.Queue(candidates[0]) == CUBLAS_STATUS_SUCCESS;
    }
    choice = chosen.emplace(shape, Fastest(product)).first;
  }
  if (choice->second) Check(product.Queue(*choice->second));
  return choice->second.has_value();
}

}  // namespace tessera::kernels::gpu
