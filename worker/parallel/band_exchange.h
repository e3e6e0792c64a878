// How the bands of an image exchange what their layers need of each other, at once or a step late.
#pragma once

#include <cstdint>
#include <vector>

#include "common/topology/bands.h"
#include "common/topology/layout.h"
#include "worker/nn/step.h"
#include "worker/parallel/stale_cache.h"

namespace tessera::parallel {

// The exchanges of one batch in one step. Every band makes the same ones in the same order. Where
// the step's mode wants values fresh, an exchange waits for the other bands. Otherwise it returns
// their values of the previous step, and this band's travel while the step goes on.
//
// A layer must have issued all its use of the tensors that it gets before the next exchange, which
// may start transfers from and into them.
class BandExchange final : public nn::ModeState {
 public:
  // Rank r of each communicator has band r. There are two so that a layer that waits for a fresh
  // value does not queue behind the large transfers that nobody needs before the next step.
  struct Channels {
    comm::Communicator* urgent = nullptr;
    comm::Communicator* background = nullptr;
  };

  // For a layout that is displaced.
  struct Displacement {
    StaleCache* cache = nullptr;  // If it has no buckets, a step of warm-up adds them.
    bool is_warm_up = true;
    // Whether no transfer may outlast the step, as in a graph. The later half of the buckets is
    // then sent at the start of the next step, so that each has about half a step to arrive in. A
    // cache's steps must agree on this.
    bool is_self_contained = false;
  };

  // Each is [batch, rows, width, channels], dense but for the batch's stride, and has no rows at
  // the image's edge.
  struct Halos {
    at::Tensor from_above;
    at::Tensor from_below;
    // For the caller to fill with the band's first and last rows. Undefined if none are kept.
    at::Tensor to_above;
    at::Tensor to_below;
  };

  // A layout that is not displaced needs no cache and no background channel.
  BandExchange(const Bands& bands, Channels channels, const Layout& layout,
               const Displacement& displacement, int64_t text_tokens = 0);

  // Of a step that runs in bands.
  static BandExchange& Of(const nn::Step& step) { return dynamic_cast<BandExchange&>(*step.mode); }

  int rank() const { return channels_.urgent->rank(); }
  const Bands& bands() const { return bands_; }
  Part PartOf(int band) const {
    return {bands_.Of(band), Share(text_tokens_, band, bands_.count()).count};
  }
  // How this step exchanges: kFullSync during warm-up, then the chosen mode.
  PatchMode mode() const { return mode_; }
  bool IsFresh(ExchangeKind kind) const;

  // x: [batch, rows, width, channels], dense. A band needs `above` rows of the band above it, and
  // `below` of the one below.
  Halos ExchangeHalos(const at::Tensor& x, int64_t above, int64_t below);
  // own: [batch, rows, width, channels] at `level`. Returns all the bands', with these in them.
  at::Tensor ExchangeKeysValues(const at::Tensor& own, int level, Tokens tokens = Tokens::kImage);
  // The table of the next group norm: [bands, batch, 2, groups], fp32, with any band and batch
  // strides. The caller writes this band's entry, and then, if moments are fresh, calls
  // ExchangeMoments for the others'. Otherwise all entries are the previous step's.
  at::Tensor MomentTable(const at::Tensor& x, int64_t groups);
  void ExchangeMoments(const at::Tensor& table);

  // comm::Communicator::AllToAll among the bands, through the layout's codec. Never stale.
  void AllToAll(const nn::Tensors& sends, const nn::Tensors& receives) const;
  // The ranks of `sequence` share the work. Patches do not, since they may not wait for each other.
  at::Tensor ShareOut(int64_t count, const Columns& make) const override;

  // After the step's last layer.
  void Finish();

 private:
  bool IsCached(ExchangeKind kind) const;
  ExchangeShape MomentsShape(at::Device device, int64_t groups) const;
  Slots NextSlots(const ExchangeShape& shape, int64_t batch_size);
  // Sends this band's pieces, receives into the others, and waits.
  void ExchangeNow(const ExchangeShape& shape, const Tensors& pieces) const;
  void CloseBucket();
  void SendBucket(size_t bucket) const;

  Bands bands_;
  int64_t text_tokens_;
  Channels channels_;
  const Layout& layout_;
  Displacement displacement_;
  PatchMode mode_;
  size_t first_deferred_bucket_ = 0;

  // The bucket that is open: `--comm-checkpoint` exchanges that may be stale.
  size_t bucket_ = 0;
  int exchanges_in_bucket_ = 0;
  // Its exchanges so far, if the cache does not have it yet.
  std::vector<ExchangeShape> new_shapes_;
  std::vector<Slots> new_slots_;
};

}  // namespace tessera::parallel
