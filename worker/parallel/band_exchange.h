// How the bands of a picture trade what their layers need of each other, at once or one step late.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "common/bands.h"
#include "common/layout.h"
#include "worker/comm/codec.h"
#include "worker/comm/communicator.h"
#include "worker/parallel/denoiser.h"

namespace tessera::parallel {

enum class Goods : uint8_t { kHalo, kKeysValues, kMoments };

// One kind of goods from one band, to one other band or to all.
struct Stream {
  static constexpr int kEveryone = -1;

  Goods goods;
  int from;
  int to;

  auto operator<=>(const Stream&) const = default;
};

// One layer's trade. Every band makes the same trades in the same order, and tensors have the batch
// as dimension 0. A band may ask for what it gives.
struct Offer {
  struct Gift {
    int to;
    at::Tensor tensor;
  };
  struct Request {
    int from;
    int to;
    std::vector<int64_t> shape;
  };

  Goods goods;
  at::TensorOptions options;  // Of every tensor in the trade.
  std::vector<Gift> gives;
  std::vector<Request> gets;
};

// For each stream, what some consecutive trades of one step carried, as one [batch, n] tensor.
using Flats = std::map<Stream, at::Tensor>;

// The stale values that a batch's rows hold for their next step, some perhaps still on their way.
class TradeRecord {
 public:
  struct Parcel {
    Flats flats;
    comm::Pending arrival;
    Flats encoded_changes;  // With a lossy codec, these arrive, to be added to the flats.
  };

  TradeRecord(int64_t batch_size, comm::Codec codec) : batch_size_(batch_size), codec_(codec) {}

  int64_t batch_size() const { return batch_size_; }
  size_t parcels() const { return parcels_.size(); }
  void Add(Parcel parcel) { parcels_.push_back(std::move(parcel)); }
  // Waits for the parcel.
  const Flats& Open(size_t parcel);

 private:
  int64_t batch_size_;
  comm::Codec codec_;
  std::vector<Parcel> parcels_;
};

// Leaves a record with the rows of its batch, in their order.
void Entrust(const std::shared_ptr<TradeRecord>& record, std::span<Row* const> rows);
// One parcel of the rows' records, as one batch. It copies only if their company has changed.
Flats OpenParcel(std::span<Row* const> rows, size_t parcel);

// The trades of one batch in one step.
class BandExchange final : public nn::ModeState {
 public:
  // Rank r of each communicator has band r. There are two so that a layer that waits for a fresh
  // value does not queue behind the large transfers that nobody needs before the next step.
  struct Channels {
    comm::Communicator* urgent = nullptr;
    comm::Communicator* background = nullptr;
  };

  // A layout that is not displaced needs no rows and no background channel.
  BandExchange(std::span<Row* const> rows, const Bands& bands, Channels channels,
               const Layout& layout);

  int rank() const { return channels_.urgent->rank(); }
  const Bands& bands() const { return bands_; }
  // How this step trades: kFullSync during warm-up, then the chosen mode.
  PatchMode mode() const { return mode_; }

  // Returns what the offer asks for, in its order. Where this step's mode wants such goods fresh,
  // it waits for the other bands. Otherwise it returns what they gave in the previous step, and the
  // gifts travel while the step goes on.
  Tensors Trade(const Offer& offer);

  // Sends the last gifts, and leaves this step's record with the rows.
  void Finish();

 private:
  Tensors TradeFresh(const Offer& offer, const comm::Codec& codec);
  Tensors ReadStale(const Offer& offer);
  void CloseParcel();
  void Send(TradeRecord::Parcel& parcel) const;
  void AddSends(const Stream& stream, const at::Tensor& payload, comm::Transfers& sends) const;

  std::span<Row* const> rows_;
  Bands bands_;
  Channels channels_;
  const Layout& layout_;
  PatchMode mode_;
  comm::Codec codec_;
  std::shared_ptr<TradeRecord> record_;  // Null if no later step will read this one's.

  // The parcel that is open: `--comm-checkpoint` trades that may be stale.
  size_t parcel_ = 0;
  int trades_in_parcel_ = 0;
  Flats previous_;
  std::map<Stream, int64_t> read_so_far_;
  std::map<Stream, Tensors> pieces_;
};

}  // namespace tessera::parallel
