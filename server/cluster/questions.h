#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>

#include "tessera/worker/v1/worker.pb.h"

namespace tessera::server {

// The questions that ranks have yet to answer. See Question in worker.proto.
class Questions {
 public:
  // Takes the last answer, or none if the question was given up.
  using Done = std::function<void(const std::optional<worker::v1::Answer>&)>;

  // `ranks` is how many are asked in each group, and is not empty. Returns the question's number.
  uint64_t Add(std::map<int, int> ranks, Done done);

  void OnAnswer(int group, const worker::v1::Answer& answer);
  // No question waits for that group any longer.
  void OnGroupDown(int group);
  // Does nothing if it has been answered.
  void GiveUp(uint64_t number);

  int64_t size() const { return std::ssize(open_); }

 private:
  struct Open {
    std::map<int, int> ranks;
    Done done;
  };

  std::map<uint64_t, Open> open_;
  uint64_t next_number_ = 1;
};

}  // namespace tessera::server
