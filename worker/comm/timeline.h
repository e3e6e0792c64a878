#pragma once

#include <exception>

namespace tessera::comm {

// Notes when the device does what. Spans nest.
class Timeline {
 public:
  virtual ~Timeline() = default;

  // `name` is a literal.
  virtual void Begin(const char* name) = 0;
  virtual void End() = 0;
};

// The work issued during this object's life. `timeline` may be null.
class Span {
 public:
  Span(Timeline* timeline, const char* name) : timeline_(timeline) {
    if (timeline_ != nullptr) timeline_->Begin(name);
  }
  Span(const Span&) = delete;
  ~Span() {
    // After an error the device may refuse even this, and nobody will read the timeline.
    if (timeline_ != nullptr && std::uncaught_exceptions() == 0) timeline_->End();
  }

 private:
  Timeline* timeline_;
};

}  // namespace tessera::comm
