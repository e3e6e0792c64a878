#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "worker/engine/device.h"

namespace tessera::testing {

// A CPU whose graphs run their work again, and whose tensors take the bytes that a test says.
class TestDevice final : public engine::Device {
 public:
  static constexpr int64_t kBytes = 1'000'000;

  at::Device id() const override { return at::kCPU; }
  engine::MarkerPtr Mark() override { return nullptr; }
  engine::Memory memory() const override { return {.allocated_bytes = allocated_}; }
  comm::Connector Connect(const comm::Rendezvous& /*rendezvous*/) const override { return nullptr; }

  engine::Recorder recorder() override {
    return [this](const auto& warm_up, const std::function<void()>& work,
                  engine::ScratchPool& pool) -> std::function<void()> {
      warm_up();
      ++recordings;
      pool.bytes = scratch_bytes;
      return work;
    };
  }

  // A negative count frees.
  void Allocate(int64_t bytes) { peak_ = std::max(peak_, allocated_ += bytes); }

  int recordings = 0;
  int64_t scratch_bytes = 0;  // Of each pool.

  void ReleaseCaches() override {}

 protected:
  int64_t AvailableBytes() const override { return kBytes - allocated_; }
  int64_t TakePeakBytes() override { return std::exchange(peak_, allocated_); }

 private:
  int64_t allocated_ = 0;
  int64_t peak_ = 0;
};

}  // namespace tessera::testing
