// Rows to fp8, with a hidden layer's activation on the way.
#include <stdexcept>

#include "worker/kernels/gpu/activations.h"
#include "worker/kernels/gpu/row_share.h"
#include "worker/kernels/gpu/toolbox.h"

namespace tessera::kernels::gpu {
namespace {

// These hold 5120 and 12,288 channels of 16 bits.
using HiddenTeam = RowTeam<4, 5>;
using WideHiddenTeam = RowTeam<8, 6>;

template <typename P, typename Team, Activation Kind>
__global__ void __launch_bounds__(Team::kBlockThreads, Team::kLeastBlocks)
    QuantiseRowsKernel(QuantiseRowsArguments arguments) {
  AwaitEarlierKernels();
  const int64_t row = Team::Row();
  if (row >= arguments.shape.rows) return;
  const int64_t channels = arguments.shape.channels;
  const int columns = static_cast<int>(channels / P::kSize);
  const int64_t first =
      RowPlace(arguments.shape, row).In(arguments.x, kIsGated<Kind> ? 2 * channels : channels);
  const RowShare<P, Team> share(arguments.x.data, first, columns);
  const RowShare<P, Team> second_half(kIsGated<Kind> ? arguments.x.data : nullptr, first + channels,
                                      columns);
  const auto activate = [](int /*column*/, const P& x, const P& second) {
    Floats<P> y;
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) y.Set(i, Activated<Kind>(x[i], second[i]));
    return y;
  };
  share.Quantise(activate, static_cast<uint8_t*>(arguments.values) + row * channels,
                 arguments.scales + row, second_half);
}

template <typename P, Activation Kind, typename... Teams>
void QuantiseAs(const QuantiseRowsArguments& arguments, Stream stream) {
  WithTeam<P, Teams...>(arguments.shape.channels, [&](auto team) {
    Launch(QuantiseRowsKernel<P, decltype(team), Kind>, team.ForEachOf(arguments.shape.rows),
           stream, arguments);
  });
}

}  // namespace

void QuantiseRows(const QuantiseRowsArguments& arguments, Stream stream) {
  WithPack(arguments.shape.element, {arguments.shape.channels, arguments.x.sample_stride},
           {arguments.x.data, arguments.values}, [&](auto pack) {
             using P = decltype(pack);
             WithActivation(arguments.activation, [&](auto kind) {
               constexpr Activation kKind = decltype(kind)::value;
               if constexpr (kKind == Activation::kNone) {
                 QuantiseAs<P, kKind, NarrowTeam, HiddenTeam, WideHiddenTeam>(arguments, stream);
               } else if constexpr (P::kSize == 8) {
                 QuantiseAs<P, kKind, HiddenTeam, WideHiddenTeam>(arguments, stream);
               } else {
                 throw std::invalid_argument("activating into fp8 takes aligned rows of 16 bits");
               }
             });
           });
}

}  // namespace tessera::kernels::gpu
