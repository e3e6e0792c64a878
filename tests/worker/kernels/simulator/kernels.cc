// The kernels' own source, which finds this folder's headers in the place of CUDA's.
#include "worker/kernels/gpu/elementwise.cu"
#include "worker/kernels/gpu/group_norm.cu"
#include "worker/kernels/gpu/levels.cu"
#include "worker/kernels/gpu/qk_norm.cu"
#include "worker/kernels/gpu/quantise.cu"
#include "worker/kernels/gpu/rows.cu"
