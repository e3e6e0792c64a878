#include "worker/parallel/exchange_slots.h"

#include <memory>
#include <utility>

namespace tessera::parallel {
namespace {

const char* LayerNameOf(ExchangeKind kind) {
  if (kind == ExchangeKind::kHalo) return "conv";
  return kind == ExchangeKind::kMoments ? "group_norm" : "attention";
}

}  // namespace

std::vector<int64_t> ExchangeShape::SizesOf(int64_t rows) const {
  std::vector<int64_t> sizes = row;
  sizes.insert(sizes.begin(), rows);
  return sizes;
}

Slots NewSlots(const ExchangeShape& shape, int64_t batch_size) {
  const auto make = [&](std::vector<int64_t> sizes) {
    sizes.insert(sizes.end(), shape.row.begin(), shape.row.end());
    return at::empty(sizes, shape.options());
  };
  std::vector<int64_t> rows;
  int64_t all_rows = 0;
  for (const ExchangeShape::Piece& piece : shape.pieces) all_rows += rows.emplace_back(piece.rows);

  Slots slots;
  switch (shape.kind) {
    case ExchangeKind::kHalo:
      for (const int64_t count : rows) slots.pieces.push_back(make({batch_size, count}));
      break;
    case ExchangeKind::kKeysValues:
      slots.whole = make({batch_size, all_rows});
      slots.pieces = slots.whole.split_with_sizes(rows, 1);
      break;
    case ExchangeKind::kMoments:
      slots.whole = make({std::ssize(rows), batch_size, rows[0]});
      slots.pieces = slots.whole.unbind();
      break;
  }
  return slots;
}

void TransferGroup::Add(ExchangeKind kind, Route route, const at::Tensor& tensor) {
  if (!Sends(route)) return receives_.push_back({route.from, tensor});
  for (int peer = 0; peer < bands_; ++peer) {
    if (peer != route.from && (route.to == peer || route.to == Route::kEveryone))
      sends_.push_back({peer, tensor, LayerNameOf(kind)});
  }
}

void TransferGroup::AddStrided(ExchangeKind kind, Route route,
                               const std::vector<at::Tensor>& tensors) {
  const int64_t batch_size = tensors[0].size(0);
  if (!communicator_.prefers_few_transfers() || batch_size * std::ssize(tensors) == 1) {
    for (const at::Tensor& tensor : tensors) {
      for (const at::Tensor& row : tensor.unbind()) Add(kind, route, row);
    }
    return;
  }
  std::vector<int64_t> lengths;
  int64_t length = 0;
  for (const at::Tensor& tensor : tensors) length += lengths.emplace_back(tensor.numel());
  const at::Tensor packed = tensors[0].new_empty({length});
  const std::vector<at::Tensor> runs = packed.split_with_sizes(lengths);
  for (size_t i = 0; i < tensors.size(); ++i) {
    const at::Tensor run = runs[i].view_as(tensors[i]);
    if (Sends(route)) {
      run.copy_(tensors[i]);
    } else {
      to_unpack_.emplace_back(tensors[i], run);
    }
  }
  Add(kind, route, packed);
}

comm::Pending TransferGroup::Start(const char* collective) {
  const auto arrival = std::make_shared<comm::Pending>(
      communicator_.Exchange(std::exchange(sends_, {}), std::exchange(receives_, {}), collective));
  return comm::Pending([arrival, to_unpack = std::exchange(to_unpack_, {})] {
    arrival->Wait();
    for (const auto& [to, from] : to_unpack) to.copy_(from);
  });
}

}  // namespace tessera::parallel
