#include <chrono>
#include <utility>

#include <ATen/record_function.h>

#include "worker/diagnostics/tracer.h"

namespace tessera::diagnostics {
namespace {

// ATen's callbacks are plain functions.
thread_local std::vector<Launch> operations;
thread_local int open_operations = 0;

int64_t NowInNanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::unique_ptr<at::ObserverContext> EnterOperation(const at::RecordFunction& operation) {
  if (open_operations++ == 0)
    operations.push_back({.name = operation.name(), .start_ns = NowInNanoseconds()});
  return nullptr;
}

void LeaveOperation(const at::RecordFunction& /*operation*/, at::ObserverContext* /*context*/) {
  if (--open_operations == 0) operations.back().end_ns = NowInNanoseconds();
}

class CpuTracer final : public Tracer {
 public:
  ~CpuTracer() override {
    if (callback_ != at::INVALID_CALLBACK_HANDLE) at::removeCallback(callback_);
  }

  void Start() override {
    callback_ =
        at::addThreadLocalCallback(at::RecordFunctionCallback(EnterOperation, LeaveOperation));
  }
  std::vector<Launch> Take() override { return std::exchange(operations, {}); }

 private:
  at::CallbackHandle callback_ = at::INVALID_CALLBACK_HANDLE;
};

}  // namespace

std::unique_ptr<Tracer> NewCpuTracer() { return std::make_unique<CpuTracer>(); }

}  // namespace tessera::diagnostics
