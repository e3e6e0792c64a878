#pragma once

#include <map>
#include <mutex>
#include <string>

#include <absl/time/clock.h>

#include "common/net/server/http_message.h"
#include "server/frontends/webui/generation_request.h"

namespace tessera::server {

// {"error", "detail", "body", "errors"}, as a web UI has it.
WholeReply WebUiError(const absl::Status& error);

// The reply of /sdapi/v1/progress to a caller with no work.
std::string IdleProgressJson();

// One txt2img or img2img call, as far as it has come. Thread-safe.
class WebUiGeneration {
 public:
  void set_extras(WebUiExtras extras);
  void Record(const v1::GenerateResponse& message);
  // From then on, the call's being cancelled is no error.
  void MarkInterrupted();

  // `calls` is how many the caller has open.
  std::string ProgressJson(int calls, bool with_preview) const;
  // With the images that are whole, in the order of their seeds.
  WholeReply Conclude(const absl::Status& outcome);

 private:
  struct ArrivingImage {
    v1::Image header;
    std::string file;
  };

  const absl::Time arrival_ = absl::Now();
  mutable std::mutex mutex_;
  WebUiExtras extras_;
  bool is_interrupted_ = false;
  absl::Time start_ = arrival_;  // When it left the queue.
  v1::Progress progress_;
  std::string preview_;
  std::map<int, ArrivingImage> images_;
  v1::Summary summary_;
};

}  // namespace tessera::server
