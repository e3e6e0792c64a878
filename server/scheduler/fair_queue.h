#pragma once

#include <set>
#include <utility>

#include "server/scheduler/demand.h"

namespace tessera::server {

// Requests in the order that their next jobs would finish if all shared the workers equally. So
// equal jobs go first come, first served, and a short one may pass a long one, but only until the
// long one has been owed its whole work.
class FairQueue {
 public:
  using Ticket = std::pair<double, JobId>;

  Ticket Push(JobId request, double work) { return *tickets_.emplace(owed_ + work, request).first; }
  void Erase(const Ticket& ticket) { tickets_.erase(ticket); }
  // Erases a ticket whose job is given to the workers.
  void Serve(const Ticket& ticket, double work) {
    owed_ += work / static_cast<double>(tickets_.size());
    tickets_.erase(ticket);
  }

  const std::set<Ticket>& tickets() const { return tickets_; }

 private:
  std::set<Ticket> tickets_;
  double owed_ = 0;  // The work that a request which had always waited would have had by now.
};

}  // namespace tessera::server
