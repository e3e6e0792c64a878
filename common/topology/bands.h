#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/base/extent.h"

namespace tessera {

// An image cut into horizontal bands, one for each rank. The cuts lie between rows of the
// network's deepest level, so they hold at every level. Heights may differ, and ranks beyond the
// number of those rows get an empty band.
class Bands {
 public:
  Bands(Extent whole, int deepest_level, int ranks)
      : whole_(whole),
        deepest_level_(deepest_level),
        deepest_rows_(whole.AtLevel(deepest_level).height),
        ranks_(ranks),
        count_(static_cast<int>(std::min<int64_t>(ranks, deepest_rows_))) {}

  // The bands that are not empty are those of the ranks below this.
  int count() const { return count_; }
  const Extent& whole() const { return whole_; }

  // At level 0.
  int64_t FirstRow(int rank) const {
    return std::min((deepest_rows_ * rank / count_) << deepest_level_, whole_.height);
  }
  Extent Of(int rank) const { return {FirstRow(rank + 1) - FirstRow(rank), whole_.width}; }
  // Of every rank's band.
  std::vector<int64_t> Heights() const {
    std::vector<int64_t> heights(ranks_);
    for (int rank = 0; rank < count_; ++rank) heights[rank] = Of(rank).height;
    return heights;
  }
  Extent Tallest() const { return {std::ranges::max(Heights()), whole_.width}; }

 private:
  Extent whole_;
  int deepest_level_;
  int64_t deepest_rows_;
  int ranks_;
  int count_;
};

}  // namespace tessera
