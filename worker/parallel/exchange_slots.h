// What one layer of a band exchanges with the other bands, and where that lies in memory.
#pragma once

#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "worker/comm/codec.h"
#include "worker/comm/communicator.h"

namespace tessera::parallel {

enum class ExchangeKind : uint8_t { kHalo, kKeysValues, kMoments };

// From one band, to one other band or to all.
struct Route {
  static constexpr int kEveryone = std::numeric_limits<int>::max();

  int from = 0;
  int to = kEveryone;

  bool operator==(const Route&) const = default;
};

// One layer's exchange as one band sees it, for any batch size. All exchanges of a kind have the
// same routes in the same order: those of K/V and moments are one from each band.
struct ExchangeShape {
  struct Piece {
    Route route;
    int64_t rows = 0;

    bool operator==(const Piece&) const = default;
  };

  ExchangeKind kind;
  at::ScalarType dtype;
  at::Device device;
  std::vector<int64_t> row;  // {width, channels}; {groups} for moments, which have two rows.
  std::vector<Piece> pieces;

  bool operator==(const ExchangeShape&) const = default;

  at::TensorOptions options() const { return at::dtype(dtype).device(device); }
  // {rows, row...}.
  std::vector<int64_t> SizesOf(int64_t rows) const;
  // Moments always travel as they are, and so does fp8.
  bool IsQuantisedBy(const comm::Codec& codec) const {
    return codec.is_lossy() && kind != ExchangeKind::kMoments && c10::elementSize(dtype) > 1;
  }
};

struct Slots {
  // One for each piece: [batch, rows, row...], dense but for the batch's stride.
  std::vector<at::Tensor> pieces;
  // What they are views of. K/V: [batch, all rows, width, channels], dense. Moments: [bands, batch,
  // 2, groups]. Halos: undefined.
  at::Tensor whole;
};

// Uninitialised, and in memory of their own.
Slots NewSlots(const ExchangeShape& shape, int64_t batch_size);

// Collects one band's sends and receives, to start them as one group.
class TransferGroup {
 public:
  // Rank r of the communicator has band r, if r is below `bands`.
  TransferGroup(comm::Communicator& communicator, int bands)
      : communicator_(communicator), bands_(bands) {}

  bool Sends(Route route) const { return route.from == communicator_.rank(); }
  // Sends the tensor or receives into it, whichever the route means for this band.
  void Add(ExchangeKind kind, Route route, const at::Tensor& tensor);
  // The same for tensors [batch, ...] that are dense but for the batch's stride. Each row travels
  // by itself, with no copy, unless the transport prefers few transfers.
  void AddStrided(ExchangeKind kind, Route route, const std::vector<at::Tensor>& tensors);
  [[nodiscard]] comm::Pending Start(const char* collective);

 private:
  comm::Communicator& communicator_;
  int bands_;
  comm::Transfers sends_;
  comm::Transfers receives_;
  // Where to copy what arrives packed, and from where.
  std::vector<std::pair<at::Tensor, at::Tensor>> to_unpack_;
};

}  // namespace tessera::parallel
