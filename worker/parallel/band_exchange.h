// How the bands of a picture trade what their layers need of each other, at once or one step late.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "common/choices.h"
#include "worker/comm/communicator.h"
#include "worker/parallel/bands.h"
#include "worker/parallel/denoiser.h"

namespace tessera::parallel {

// A layer that trades. Sites are numbered alike on every band.
using Site = int;

// What one band gives and gets at a site, by rank. Tensors have the batch as dimension 0.
struct Offer {
  explicit Offer(int ranks) : gives(ranks), gets(ranks) {}

  // Undefined for a rank that is given nothing. What a band gives itself, it gets back.
  Tensors gives;
  // The shape of what each other rank gives this one; empty if nothing. A band gets from just
  // those ranks that it trades with, and in the dtype of `options`.
  std::vector<std::vector<int64_t>> gets;
  at::TensorOptions options;
};

// What a batch got at each site in one step, some of it perhaps still on its way. The batch's rows
// share it until their next step.
class TradeRecord {
 public:
  explicit TradeRecord(int64_t batch_size) : batch_size_(batch_size) {}

  int64_t batch_size() const { return batch_size_; }
  // `arrival` is null if the tensors are there already.
  void Add(Site site, Tensors got, std::shared_ptr<comm::Pending> arrival);
  // Waits for the site's tensors, and returns them by rank.
  const Tensors& Read(Site site);

 private:
  struct Entry {
    Tensors got;
    std::shared_ptr<comm::Pending> arrival;
  };

  int64_t batch_size_;
  std::map<Site, Entry> entries_;
};

// The trades of one batch in one step.
class BandExchange final : public nn::ModeState {
 public:
  // Rank r of each communicator has band r. There are two so that a layer that waits for a fresh
  // value does not queue behind the large transfers that nobody needs before the next step.
  struct Links {
    comm::Communicator* urgent = nullptr;
    comm::Communicator* background = nullptr;
  };
  struct Options {
    PatchMode mode = PatchMode::kCorrectedAsyncGn;
    int warmup_steps = 4;
  };

  BandExchange(const Batch& batch, const Bands& bands, Links links, Options options);

  int rank() const { return links_.urgent->rank(); }
  const Bands& bands() const { return bands_; }
  // How this step trades: kFullSync during warm-up, then the chosen mode.
  PatchMode mode() const { return mode_; }

  // Both return, by rank, what this band got. Fresh waits for the other bands. Stale returns what
  // they gave in the previous step, and lets the offer travel while the step goes on.
  Tensors TradeFresh(Site site, const Offer& offer);
  Tensors TradeStale(Site site, Offer offer);

  // Sends the last offers, and leaves this step's record with the rows.
  void Finish();

 private:
  Tensors ReadPrevious(Site site) const;
  void SendQueuedOffers();

  Batch batch_;
  Bands bands_;
  Links links_;
  PatchMode mode_;
  std::shared_ptr<TradeRecord> record_;  // Null if the next step will not read this one's.
  std::map<Site, Offer> queued_;
};

}  // namespace tessera::parallel
