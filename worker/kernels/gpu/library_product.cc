// Products in cuBLASLt.
#include <cublasLt.h>

#include <array>
#include <map>
#include <tuple>
#include <vector>

#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAStream.h>

#include "worker/kernels/gpu/runtime.h"

namespace tessera::kernels::gpu {
namespace {

using Algorithm = cublasLtMatmulHeuristicResult_t;

void CheckLibrary(cublasStatus_t status) {
  TORCH_CHECK(status == CUBLAS_STATUS_SUCCESS, "cuBLASLt: ", cublasLtGetStatusString(status));
}

// cuBLASLt's matrices are column-major, so to it this is y' = weight x' + bias + residual'.
class LibraryProduct {
 public:
  LibraryProduct(const Product& arguments, cublasComputeType_t compute) : arguments_(arguments) {
    constexpr std::array kTypes = {CUDA_R_32F, CUDA_R_16F, CUDA_R_16BF};  // By Element.
    const cudaDataType_t type = kTypes.at(static_cast<size_t>(arguments.element));
    CheckLibrary(
        cublasLtMatrixLayoutInit(&weight_, type, arguments.in, arguments.out, arguments.in));
    CheckLibrary(cublasLtMatrixLayoutInit(&x_, type, arguments.in, arguments.rows, arguments.in));
    CheckLibrary(cublasLtMatrixLayoutInit(&y_, type, arguments.out, arguments.rows, arguments.out));
    CheckLibrary(cublasLtMatmulDescInit(&operation_, compute, CUDA_R_32F));
    Describe(CUBLASLT_MATMUL_DESC_TRANSA, int32_t{CUBLAS_OP_T});
    const bool has_bias = arguments.bias != nullptr;
    if (has_bias) Describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, arguments.bias);
    // Its GELU is the approximation by tanh.
    const uint32_t epilogue =
        arguments.activation == Activation::kTanhGelu
            ? (has_bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU)
            : (has_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT);
    Describe(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
  }

  // The likeliest to be fastest first.
  std::vector<Algorithm> Candidates() {
    constexpr uint64_t kMostWorkspaceBytes = 32 << 20;
    // Where the inner dimension is split, the parts' sums stay in fp32.
    constexpr uint32_t kReductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    cublasLtMatmulPreferenceOpaque_t preference;
    CheckLibrary(cublasLtMatmulPreferenceInit(&preference));
    CheckLibrary(
        cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                             &kMostWorkspaceBytes, sizeof(kMostWorkspaceBytes)));
    CheckLibrary(cublasLtMatmulPreferenceSetAttribute(&preference,
                                                      CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                                      &kReductions, sizeof(kReductions)));
    std::vector<Algorithm> candidates(kLibraryAlgorithms);
    int count = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        at::cuda::getCurrentCUDABlasLtHandle(), &operation_, &weight_, &x_, &y_, &y_, &preference,
        kLibraryAlgorithms, candidates.data(), &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
    CheckLibrary(status);
    candidates.resize(count);
    std::erase_if(candidates, [](const Algorithm& a) { return a.state != CUBLAS_STATUS_SUCCESS; });
    return candidates;
  }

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
    CheckLibrary(cublasLtMatmulDescSetAttribute(&operation_, attribute, &value, sizeof(value)));
  }

  Product arguments_;
  cublasLtMatmulDescOpaque_t operation_;
  cublasLtMatrixLayoutOpaque_t weight_;
  cublasLtMatrixLayoutOpaque_t x_;
  cublasLtMatrixLayoutOpaque_t y_;  // The residual's too.
};

}  // namespace

// The heuristics assume this alignment, so what they offer for a shape serves all its products.
bool LibraryTakes(const Product& product) {
  constexpr uintptr_t kAlignment = 256;
  for (const void* data : {product.x, product.weight, product.bias, product.residual,
                           static_cast<const void*>(product.y)}) {
    if (reinterpret_cast<uintptr_t>(data) % kAlignment != 0) return false;
  }
  // Other widths have no fast algorithm to find.
  return product.in % 8 == 0 && product.out % 8 == 0;
}

bool MultiplyInLibrary(const Product& product, int algorithm) {
  const bool tf32 = product.element == Element::kFp32 && at::globalContext().allowTF32CuBLAS();
  LibraryProduct described(product, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F);
  const std::tuple shape(product.element, tf32, product.rows, product.in, product.out,
                         product.bias != nullptr, product.activation);
  thread_local std::map<decltype(shape), std::vector<Algorithm>> offered;
  const auto [candidates, is_new] = offered.try_emplace(shape);
  if (is_new) candidates->second = described.Candidates();
  return algorithm < std::ssize(candidates->second) &&
         described.Queue(candidates->second[algorithm]) == CUBLAS_STATUS_SUCCESS;
}

}  // namespace tessera::kernels::gpu
