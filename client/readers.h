// These turn the messages of a request's tries into callbacks, as if there had been one try.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tessera/client.h"

namespace tessera {

class ImageReader {
 public:
  using Response = v1::GenerateResponse;
  using Summary = v1::Summary;

  explicit ImageReader(const Client::Callbacks& callbacks) : callbacks_(callbacks) {}

  void StartTry() { file_.clear(); }
  absl::Status Take(const Response& response);

 private:
  const Client::Callbacks& callbacks_;
  int completed_steps_ = 0;
  std::set<std::pair<int, int>> delivered_;  // Index and frame.
  v1::Image image_;
  std::string file_;
};

class PieceReader {
 public:
  using Response = v1::CompleteResponse;
  using Summary = v1::CompletionSummary;

  explicit PieceReader(const Client::TextCallbacks& callbacks) : callbacks_(callbacks) {}

  void StartTry() { position_ = 0; }
  absl::Status Take(const Response& response);

 private:
  const Client::TextCallbacks& callbacks_;
  std::vector<int32_t> delivered_;  // Tokens.
  size_t position_ = 0;             // How many of them this try has passed.
};

}  // namespace tessera
