#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include <ATen/ATen.h>

namespace tessera::training {

// Which examples each step takes. Only those of one bucket can share a batch, so a step picks a
// bucket, as often as it has examples, and takes the next from an endless series of shuffles of it.
// All examples are thus seen equally often, however small their bucket.
class Order {
 public:
  // `buckets` has the number of each example's.
  Order(const std::vector<int>& buckets, int64_t batch, uint64_t seed);

  std::vector<int64_t> NextBatch();

 private:
  struct Deck {
    std::vector<int64_t> cards;
    size_t dealt = 0;
  };

  int64_t Deal(Deck& deck);

  int64_t batch_;
  at::Generator generator_;
  Deck buckets_;
  std::map<int64_t, Deck> examples_;  // By bucket.
};

}  // namespace tessera::training
