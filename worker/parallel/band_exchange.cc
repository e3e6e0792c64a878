#include "worker/parallel/band_exchange.h"

#include <utility>

#include <c10/util/accumulate.h>

namespace tessera::parallel {
namespace {

// Few enough that most transfers start long before the step ends, and enough that a step of SDXL,
// with some 150 sites, makes a handful.
constexpr size_t kSitesPerTransfer = 32;

// Lays many tensors end to end in one buffer for each peer and dtype.
class FlatBuffers {
 public:
  // Once Allocate has run, `*view` is a tensor of this shape in the peer's buffer.
  void Reserve(int peer, at::IntArrayRef shape, const at::TensorOptions& options,
               at::Tensor* view) {
    Buffer& buffer = buffers_[{peer, options.dtype().toScalarType()}];
    buffer.options = options;
    buffer.slots.push_back({shape.vec(), buffer.size, view});
    buffer.size += c10::multiply_integers(shape);
  }

  comm::Transfers Allocate() const {
    comm::Transfers transfers;
    for (const auto& [key, buffer] : buffers_) {
      const at::Tensor flat = at::empty({buffer.size}, buffer.options);
      for (const auto& [shape, offset, view] : buffer.slots) {
        *view = flat.narrow(0, offset, c10::multiply_integers(shape)).view(shape);
      }
      transfers.push_back({key.first, flat});
    }
    return transfers;
  }

 private:
  struct Slot {
    std::vector<int64_t> shape;
    int64_t offset;
    at::Tensor* view;
  };
  struct Buffer {
    at::TensorOptions options;
    int64_t size = 0;
    std::vector<Slot> slots;
  };

  std::map<std::pair<int, at::ScalarType>, Buffer> buffers_;
};

}  // namespace

void TradeRecord::Add(Site site, Tensors got, std::shared_ptr<comm::Pending> arrival) {
  entries_[site] = {std::move(got), std::move(arrival)};
}

const Tensors& TradeRecord::Read(Site site) {
  const Entry& entry = entries_.at(site);
  if (entry.arrival) entry.arrival->Wait();
  return entry.got;
}

BandExchange::BandExchange(const Batch& batch, const Bands& bands, Links links, Options options)
    : batch_(batch), bands_(bands), links_(links) {
  const auto is_warming_up = [&](const Row* row) { return row->step <= options.warmup_steps; };
  const bool warming_up = is_warming_up(batch.rows[0]);
  mode_ = warming_up ? PatchMode::kFullSync : options.mode;
  if (options.mode == PatchMode::kFullSync) return;
  for (const Row* row : batch.rows) {
    TORCH_CHECK(is_warming_up(row) == warming_up, "a batch mixes warm-up with later steps");
  }
  if (mode_ != PatchMode::kNoSync) record_ = std::make_shared<TradeRecord>(batch.size());
}

Tensors BandExchange::TradeFresh(Site site, const Offer& offer) {
  Tensors got(bands_.count());
  got[rank()] = offer.gives[rank()];
  comm::Transfers sends;
  comm::Transfers receives;
  for (int peer = 0; peer < bands_.count(); ++peer) {
    if (peer == rank()) continue;
    if (offer.gives[peer].defined()) sends.push_back({peer, offer.gives[peer]});
    if (offer.gets[peer].empty()) continue;
    got[peer] = at::empty(offer.gets[peer], offer.options);
    receives.push_back({peer, got[peer]});
  }
  links_.urgent->Exchange(std::move(sends), std::move(receives)).Wait();
  if (record_) record_->Add(site, got, nullptr);
  return got;
}

Tensors BandExchange::TradeStale(Site site, Offer offer) {
  if (record_) {
    queued_.emplace(site, std::move(offer));
    if (queued_.size() == kSitesPerTransfer) SendQueuedOffers();
  }
  return ReadPrevious(site);
}

Tensors BandExchange::ReadPrevious(Site site) const {
  TradeRecord& first = *batch_.rows[0]->traded;
  bool same_batch = first.batch_size() == batch_.size();
  for (int64_t i = 0; i < batch_.size(); ++i) {
    const Row& row = *batch_.rows[i];
    same_batch = same_batch && row.traded.get() == &first && row.traded_index == i;
  }
  Tensors previous = first.Read(site);
  if (same_batch) return previous;

  for (size_t peer = 0; peer < previous.size(); ++peer) {
    if (!previous[peer].defined()) continue;
    Tensors rows;
    for (const Row* row : batch_.rows) {
      rows.push_back(row->traded->Read(site)[peer].narrow(0, row->traded_index, 1));
    }
    previous[peer] = at::cat(rows);
  }
  return previous;
}

void BandExchange::SendQueuedOffers() {
  FlatBuffers outgoing;
  FlatBuffers incoming;
  std::map<Site, Tensors> packed;
  std::map<Site, Tensors> got;
  for (const auto& [site, offer] : queued_) {
    packed[site].resize(bands_.count());
    got[site].resize(bands_.count());
    got[site][rank()] = offer.gives[rank()];
    for (int peer = 0; peer < bands_.count(); ++peer) {
      if (peer == rank()) continue;
      if (offer.gives[peer].defined()) {
        outgoing.Reserve(peer, offer.gives[peer].sizes(), offer.options, &packed[site][peer]);
      }
      if (!offer.gets[peer].empty()) {
        incoming.Reserve(peer, offer.gets[peer], offer.options, &got[site][peer]);
      }
    }
  }
  comm::Transfers sends = outgoing.Allocate();
  for (const auto& [site, views] : packed) {
    for (int peer = 0; peer < bands_.count(); ++peer) {
      if (views[peer].defined()) views[peer].copy_(queued_.at(site).gives[peer]);
    }
  }
  const auto arrival = std::make_shared<comm::Pending>(
      links_.background->Exchange(std::move(sends), incoming.Allocate()));
  for (auto& [site, tensors] : got) record_->Add(site, std::move(tensors), arrival);
  queued_.clear();
}

void BandExchange::Finish() {
  if (!record_) return;
  SendQueuedOffers();
  for (int64_t i = 0; i < batch_.size(); ++i) {
    batch_.rows[i]->traded = record_;
    batch_.rows[i]->traded_index = i;
  }
}

}  // namespace tessera::parallel
