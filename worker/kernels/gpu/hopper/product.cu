// Plans and launches the product's kernel.
#include <cuda.h>
#include <cuda_runtime.h>

#include <array>
#include <map>
#include <stdexcept>

#include "worker/kernels/gpu/hopper/product.h"
#include "worker/kernels/gpu/hopper/product_kernel.h"
#include "worker/kernels/gpu/hopper/tensor_map.h"

namespace tessera::kernels::gpu::hopper {
namespace {

struct Tiling {
  template <typename Shape>
  static Tiling Of(int cluster) {
    return {"tiles-" + std::to_string(Shape::kRows) + "x" + std::to_string(Shape::kColumns) +
                (Shape::kAlternates ? "-turns" : "") + (cluster == 2 ? "-pairs" : ""),
            Shape::kRows,
            Shape::kColumns,
            cluster,
            Shape::kBytes,
            {ProductKernel<Shape, Operand::kFp16>, ProductKernel<Shape, Operand::kBf16>,
             ProductKernel<Shape, Operand::kE4m3>}};
  }

  std::string name;
  int rows;
  int columns;
  int cluster;
  int shared_bytes;
  std::array<void (*)(Plan), 3> kernels;  // By Operand.
};

template <typename... Shapes>
std::vector<Tiling> TilingsOf() {
  return {Tiling::Of<Shapes>(1)..., Tiling::Of<Shapes>(2)...};
}

// SD's widths are multiples of 160, and other models' of 128. The small tiles are for bands.
const std::vector<Tiling>& AllTilings() {
  static const std::vector<Tiling> kAll =
      TilingsOf<TileShape<1, 160, false>, TileShape<2, 160, true>, TileShape<2, 160, false>,
                TileShape<2, 128, true>, TileShape<2, 128, false>, TileShape<1, 256, false>,
                TileShape<1, 80, false>, TileShape<1, 64, true>>();
  return kAll;
}

// [rows, taps, bytes], read in slices of one tap of `box_rows` rows.
CUtensorMap MapRows(const void* data, int64_t rows, int64_t taps, int64_t bytes,
                    cuuint32_t box_rows) {
  return MapBytes(data, {bytes, taps, rows}, {bytes, bytes * taps}, {kSliceBytes, 1, box_rows});
}

// x of a convolution, read in slices of one tap at `pixels` output pixels.
CUtensorMap MapWindows(const Product& product, uint32_t pixels) {
  static const auto kEncode =
      DriverFunction<decltype(cuTensorMapEncodeIm2col)>("cuTensorMapEncodeIm2col");
  const Window& window = product.window;
  const auto wide = [](int64_t count) { return static_cast<cuuint64_t>(count); };
  const cuuint64_t sizes[] = {wide(product.RowBytes()), wide(window.width), wide(window.height),
                              wide(window.batch)};
  const cuuint64_t strides[] = {sizes[0], sizes[0] * sizes[1], sizes[0] * sizes[1] * sizes[2]};
  // Where the first window starts, from x's first pixel, and the last, from x's last.
  const int first[] = {static_cast<int>(-window.left), static_cast<int>(-window.top)};
  const int last[] = {
      static_cast<int>(first[0] + (window.out_width - 1) * window.stride - (window.width - 1)),
      static_cast<int>(first[1] + (window.out_height - 1) * window.stride - (window.height - 1))};
  const auto stride = static_cast<cuuint32_t>(window.stride);
  const cuuint32_t steps[] = {1, stride, stride, 1};
  CUtensorMap map;
  CheckMap(kEncode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 4, const_cast<void*>(product.x), sizes,
                   strides, first, last, kSliceBytes, pixels, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                   CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                   CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

// All but the maps.
Plan Cut(const Product& product, const Tiling& tiling) {
  const bool is_gated = IsGated(product.activation);
  const int tile_columns = is_gated ? tiling.columns / 2 : tiling.columns;
  const Window& window = product.window;
  return {.product = product,
          .cluster = tiling.cluster,
          .row_tiles = static_cast<int>(DivideUp(product.rows, tiling.rows * tiling.cluster)),
          .column_tiles = static_cast<int>(DivideUp(product.out, tile_columns)),
          .phases = window.upsamples ? 4 : 1,
          .tile_columns = tile_columns,
          .outputs = static_cast<int>(product.outputs()),
          .second_half = is_gated ? static_cast<int>(product.out) : tiling.columns / 2,
          .side = window.upsamples ? 2 : std::max(1, static_cast<int>(window.side)),
          .slices = static_cast<int>(DivideUp(product.RowBytes(), kSliceBytes))};
}

}  // namespace

bool IsPresent() { return Card::Current().capability == 90; }

std::vector<Way> Tilings(const Product& product) {
  // In proportion to the time: the rounds of tiles, and for each its arithmetic or else its loads.
  const auto cost = [&](const Tiling& tiling) {
    const int64_t rounds =
        DivideUp(Cut(product, tiling).tiles(), Card::Current().multiprocessors / tiling.cluster);
    return rounds * std::max(tiling.rows * tiling.columns, 64 * (tiling.rows + tiling.columns));
  };
  std::multimap<int64_t, std::string> by_cost;
  for (const Tiling& tiling : AllTilings()) by_cost.emplace(cost(tiling), tiling.name);
  std::vector<Way> ways;
  for (const auto& [each, name] : by_cost)
    ways.push_back({name, /*is_promising=*/2 * each <= 3 * by_cost.begin()->first});
  return ways;
}

void Multiply(const Product& product, const std::string& name, Stream stream) {
  const auto tiling = std::find_if(AllTilings().begin(), AllTilings().end(),
                                   [&](const Tiling& each) { return each.name == name; });
  if (tiling == AllTilings().end() || !Takes(product))
    throw std::invalid_argument("the tiling " + name + " does not take this product");
  Plan plan = Cut(product, *tiling);
  const int64_t weight_rows = product.outputs() * plan.phases;
  plan.weight = MapRows(product.weight, weight_rows, plan.side * plan.side, product.RowBytes(),
                        tiling->columns / 2);
  plan.x = product.window.side > 0
               ? MapWindows(product, tiling->rows)
               : MapRows(product.x, product.rows, 1, product.RowBytes(), tiling->rows);

  const Operand type = product.is_fp8()                    ? Operand::kE4m3
                       : product.element == Element::kBf16 ? Operand::kBf16
                                                           : Operand::kFp16;
  const auto kernel = tiling->kernels[static_cast<size_t>(type)];
  Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             tiling->shared_bytes));
  const int clusters = std::min(plan.tiles(), Card::Current().multiprocessors / plan.cluster);
  Launch(kernel,
         {.blocks = clusters * plan.cluster,
          .threads = kBlockThreads,
          .cluster = plan.cluster,
          .shared_bytes = tiling->shared_bytes},
         stream, plan);
}

}  // namespace tessera::kernels::gpu::hopper
