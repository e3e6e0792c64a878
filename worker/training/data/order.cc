#include "worker/training/data/order.h"

#include <utility>

#include "worker/training/random.h"

namespace tessera::training {

Order::Order(const std::vector<int>& buckets, int64_t batch, uint64_t seed)
    : batch_(batch),
      generator_(GeneratorFor(seed, Purpose::kOrder, 0)),
      buckets_({.cards = {buckets.begin(), buckets.end()}}) {
  for (int64_t example = 0; example < std::ssize(buckets); ++example) {
    examples_[buckets[example]].cards.push_back(example);
  }
}

std::vector<int64_t> Order::NextBatch() {
  Deck& bucket = examples_.at(Deal(buckets_));
  std::vector<int64_t> examples(batch_);
  for (int64_t& example : examples) example = Deal(bucket);
  return examples;
}

// Fisher and Yates's shuffle, a card at a time.
int64_t Order::Deal(Deck& deck) {
  const size_t top = deck.dealt++ % deck.cards.size();
  const auto drawn = at::randint(static_cast<int64_t>(top), std::ssize(deck.cards), {}, generator_);
  std::swap(deck.cards[top], deck.cards[drawn.item<int64_t>()]);
  return deck.cards[top];
}

}  // namespace tessera::training
