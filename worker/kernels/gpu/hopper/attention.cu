// Plans and launches the attention's kernel.
#include <algorithm>
#include <array>
#include <stdexcept>

#include "worker/kernels/gpu/hopper/attention_kernel.h"
#include "worker/kernels/gpu/hopper/tensor_map.h"

namespace tessera::kernels::gpu::hopper {
namespace {

struct AttentionTiling {
  template <typename Shape>
  static AttentionTiling Of() {
    return {"tiles-" + std::to_string(64 * Shape::kGroups) + "x" + std::to_string(Shape::kKeys) +
                "x" + std::to_string(Shape::kStages),
            Shape::kGroups,
            Shape::kKeys,
            Shape::kBytes,
            {AttentionKernel<Shape, Operand::kFp16>, AttentionKernel<Shape, Operand::kBf16>}};
  }

  std::string name;
  int groups;
  int keys;
  int shared_bytes;
  std::array<void (*)(AttentionPlan), 2> kernels;  // By Operand.
};

// A stage of 80 holds the 77 tokens of a prompt. A lone warpgroup is for bands.
const std::vector<AttentionTiling>& AllAttentionTilings() {
  static const std::vector<AttentionTiling> kAll = {
      AttentionTiling::Of<AttentionShape<2, 128, 3, 2>>(),
      AttentionTiling::Of<AttentionShape<1, 128, 3, 2>>(),
      AttentionTiling::Of<AttentionShape<4, 128, 4, 1>>(),
      AttentionTiling::Of<AttentionShape<1, 64, 2, 5>>(),
      AttentionTiling::Of<AttentionShape<2, 80, 2, 2>>(),
      AttentionTiling::Of<AttentionShape<1, 80, 2, 4>>()};
  return kAll;
}

CUtensorMap MapTokens(const Attention& attention, const Attention::Tokens& tokens, int64_t bytes,
                      cuuint32_t box_tokens) {
  return MapBytes(tokens.data, {bytes, tokens.count, attention.batch},
                  {2 * tokens.token_stride, 2 * tokens.sample_stride}, {kHeadBytes, box_tokens, 1});
}

}  // namespace

std::vector<Way> Tilings(const Attention& attention) {
  std::vector<Way> ways;
  for (const AttentionTiling& tiling : AllAttentionTilings()) {
    const int64_t padded = DivideUp(attention.keys.count, tiling.keys) * tiling.keys;
    ways.push_back({tiling.name, /*is_promising=*/padded <= 2 * attention.keys.count + 64});
  }
  return ways;
}

void Attend(const Attention& attention, const std::string& name, Stream stream) {
  const auto tiling = std::find_if(AllAttentionTilings().begin(), AllAttentionTilings().end(),
                                   [&](const AttentionTiling& each) { return each.name == name; });
  if (tiling == AllAttentionTilings().end())
    throw std::invalid_argument("attention has no tiling " + name);
  const int64_t bytes = attention.heads * kHeadBytes;
  const AttentionPlan plan = {
      .queries = MapTokens(attention, attention.queries, bytes, 64 * tiling->groups),
      .keys = MapTokens(attention, attention.keys, 2 * bytes, tiling->keys),
      .attention = attention,
      .query_tiles = static_cast<int>(DivideUp(attention.queries.count, 64 * tiling->groups))};
  const auto kernel = tiling->kernels[attention.element == Element::kBf16 ? 1 : 0];
  Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             tiling->shared_bytes));
  Launch(kernel,
         {.blocks = plan.query_tiles * attention.heads * attention.batch,
          .threads = tiling->groups * kGroupThreads,
          .shared_bytes = tiling->shared_bytes},
         stream, plan);
}

}  // namespace tessera::kernels::gpu::hopper
