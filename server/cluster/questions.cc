#include "server/cluster/questions.h"

#include <utility>
#include <vector>

namespace tessera::server {

uint64_t Questions::Add(std::map<int, int> ranks, Done done) {
  open_[next_number_] = {std::move(ranks), std::move(done)};
  return next_number_++;
}

void Questions::OnAnswer(int group, const worker::v1::Answer& answer) {
  const auto question = open_.find(answer.number());
  if (question == open_.end()) return;
  std::map<int, int>& ranks = question->second.ranks;
  if (--ranks[group] <= 0) ranks.erase(group);
  if (ranks.empty()) open_.extract(question).mapped().done(answer);
}

void Questions::OnGroupDown(int group) {
  std::vector<uint64_t> orphans;
  for (auto& [number, question] : open_) {
    question.ranks.erase(group);
    if (question.ranks.empty()) orphans.push_back(number);
  }
  for (const uint64_t number : orphans) GiveUp(number);
}

void Questions::GiveUp(uint64_t number) {
  if (const auto question = open_.extract(number)) question.mapped().done(std::nullopt);
}

}  // namespace tessera::server
