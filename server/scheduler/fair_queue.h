#pragma once

#include <compare>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "server/scheduler/scheduling_info.h"

namespace tessera::server {

// Requests in the order that their next jobs would finish if all API keys shared the workers
// equally, and each key's requests shared its part equally (hierarchical fair queueing). So a key's
// equal jobs go first come, first served, and a short one may pass a long one, but only until the
// long one has been owed its whole work.
class FairQueue {
 public:
  struct Ticket {
    double finish = 0;  // Among those of its key.
    JobId request = 0;
    double work = 0;

    auto operator<=>(const Ticket&) const = default;
  };

  Ticket Push(const std::string& api_key, JobId request, double work);
  void Erase(const std::string& api_key, const Ticket& ticket);
  // Charges for a ticket whose job is given to the workers. It is still to be erased.
  void Serve(const std::string& api_key, const Ticket& ticket);

  // The first requests, in time that grows with `most` and not with the queue.
  std::vector<JobId> Front(size_t most) const;
  size_t size() const { return size_; }

 private:
  // One key's requests. It is kept when it is empty, or a key could shed what it has had.
  struct Backlog {
    std::set<Ticket> tickets;
    double owed = 0;    // The work that a request which had always waited would have had by now.
    double served = 0;  // The work that the key has had, on `clock_`.
  };
  using Rank = std::pair<double, JobId>;

  static Rank RankOf(const Backlog& backlog);
  // Every change to a backlog lies between these two.
  Backlog& Unlist(const std::string& api_key);
  void List(const Backlog& backlog);

  std::map<std::string, Backlog> backlogs_;
  std::map<Rank, const Backlog*> heads_;  // Those with tickets.
  double clock_ = 0;                      // Where a key that had nothing waiting starts.
  size_t size_ = 0;
};

}  // namespace tessera::server
