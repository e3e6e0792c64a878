#include "worker/engine/device.h"

#include <algorithm>
#include <utility>

#include <c10/util/ScopeExit.h>

namespace tessera::engine {

void Device::FinishLoading(int64_t lent_bytes) {
  ReleaseCaches();
  TakePeakBytes();
  loaded_bytes_ = TakePeakBytes();
  spare_bytes_ = std::max<int64_t>(1, AvailableBytes() + lent_bytes);
  plan_bytes_ = 0;
}

void Device::SetWeights(int64_t mapped_bytes, int64_t room_bytes) {
  spare_bytes_ = room_bytes;
  LeaveUnused(mapped_bytes);
}

int64_t Device::free_bytes() const {
  return std::max<int64_t>(0, spare_bytes_ > 0 ? spare_bytes_ : AvailableBytes());
}

void Device::Uncounted(const std::function<void()>& work) {
  ChargePeak();
  ++uncounted_depth_;
  const auto resume = c10::make_scope_exit([this] {
    --uncounted_depth_;
    TakePeakBytes();
  });
  work();
}

void Device::SetGraphMemory(const GraphMemory& memory) {
  ChargePeak();
  graphs_ = memory;
}

MemoryShares Device::TakeMemoryShares() {
  ChargePeak();
  const auto share = [&](int64_t bytes) {
    return static_cast<double>(bytes) / static_cast<double>(std::max<int64_t>(1, spare_bytes_));
  };
  return {.plan = share(std::exchange(plan_bytes_, 0)), .held = share(graphs_.all_bytes)};
}

void Device::ChargePeak() {
  if (uncounted_depth_ > 0) return;
  plan_bytes_ = std::max(plan_bytes_, TakePeakBytes() - loaded_bytes_ - graphs_.idle_tensor_bytes +
                                          graphs_.used_scratch_bytes);
}

}  // namespace tessera::engine
