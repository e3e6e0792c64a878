#include "server/scheduler/fair_queue.h"

#include <algorithm>
#include <limits>

namespace tessera::server {

FairQueue::Rank FairQueue::RankOf(const Backlog& backlog) {
  const Ticket& first = *backlog.tickets.begin();
  return {backlog.served + first.work, first.request};
}

FairQueue::Backlog& FairQueue::Unlist(const std::string& api_key) {
  Backlog& backlog = backlogs_[api_key];
  if (!backlog.tickets.empty()) heads_.erase(RankOf(backlog));
  return backlog;
}

void FairQueue::List(const Backlog& backlog) {
  if (!backlog.tickets.empty()) heads_.emplace(RankOf(backlog), &backlog);
}

FairQueue::Ticket FairQueue::Push(const std::string& api_key, JobId request, double work) {
  Backlog& backlog = Unlist(api_key);
  if (backlog.tickets.empty()) backlog.served = std::max(backlog.served, clock_);
  const Ticket ticket = {backlog.owed + work, request, work};
  backlog.tickets.insert(ticket);
  ++size_;
  List(backlog);
  return ticket;
}

void FairQueue::Erase(const std::string& api_key, const Ticket& ticket) {
  Backlog& backlog = Unlist(api_key);
  size_ -= backlog.tickets.erase(ticket);
  List(backlog);
}

void FairQueue::Serve(const std::string& api_key, const Ticket& ticket) {
  const double first_finish = heads_.begin()->first.first;
  Backlog& backlog = Unlist(api_key);
  backlog.owed += ticket.work / static_cast<double>(backlog.tickets.size());
  backlog.served += ticket.work;
  // A job that is served out of turn must not put newcomers behind the keys that it passed.
  clock_ = std::max(clock_, std::min(backlog.served, first_finish));
  List(backlog);
}

std::vector<JobId> FairQueue::Front(size_t most) const {
  using Cursor = std::set<Ticket>::const_iterator;
  // What is left of the backlogs that the merge has reached.
  std::map<Rank, std::pair<Cursor, Cursor>> rests;
  std::vector<JobId> front;
  const size_t count = std::min(most, size_);
  front.reserve(count);
  for (auto head = heads_.begin(); front.size() < count;) {
    if (head != heads_.end() && (rests.empty() || head->first < rests.begin()->first)) {
      rests[head->first] = {head->second->tickets.begin(), head->second->tickets.end()};
      ++head;
    }
    auto rest = rests.extract(rests.begin());
    Rank rival = {std::numeric_limits<double>::infinity(), 0};
    if (head != heads_.end()) rival = head->first;
    if (!rests.empty()) rival = std::min(rival, rests.begin()->first);
    Rank& rank = rest.key();
    auto& [next, end] = rest.mapped();
    do {
      front.push_back(next->request);
      if (++next != end) rank = {rank.first + next->work, next->request};
    } while (next != end && rank < rival && front.size() < count);
    if (next != end) rests.insert(std::move(rest));
  }
  return front;
}

}  // namespace tessera::server
