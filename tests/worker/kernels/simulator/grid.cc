#include "tests/worker/kernels/simulator/grid.h"

#include <ucontext.h>

#include <algorithm>
#include <csetjmp>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

namespace tessera::testing::simulator {
namespace {

constexpr unsigned kWarpSize = 32;

enum class State : uint8_t { kReady, kAtShuffle, kAtBarrier, kDone };

// Runs one thread after another, so that only a thread that waits keeps a stack.
struct Fiber {
  static constexpr size_t kStackBytes = 64 << 10;

  // `body` never returns.
  explicit Fiber(void (*body)()) {
    getcontext(&context);
    context.uc_stack = {.ss_sp = stack.get(), .ss_size = kStackBytes};
    context.uc_link = nullptr;
    makecontext(&context, body, 0);
  }

  // Switching contexts makes a system call, for the signal mask. So that only starts the fiber, and
  // jumps do the rest.
  [[noreturn]] void Continue() {
    if (std::exchange(has_started, true)) _longjmp(paused, 1);
    setcontext(&context);
    std::abort();
  }

  ucontext_t context;
  std::jmp_buf paused;
  bool has_started = false;
  std::unique_ptr<char[]> stack = std::make_unique_for_overwrite<char[]>(kStackBytes);
};

struct SimulatedThread {
  State state = State::kReady;
  Fiber* fiber = nullptr;  // Null until it starts.
  int lane_mask = 0;
  float given = 0;
  float received = 0;
};

class Grid {
 public:
  Grid(unsigned threads, const std::function<void()>& kernel) : kernel_(kernel), threads_(threads) {
    running = this;
  }
  ~Grid() { running = nullptr; }

  void RunBlock(unsigned block) {
    block_ = block;
    std::ranges::fill(threads_, SimulatedThread());
    do {
      for (unsigned first = 0; first < threads_.size(); first += kWarpSize) {
        RunWarp(InOrder(first / kWarpSize, threads_.size() / kWarpSize) * kWarpSize);
      }
    } while (Release(threads_, State::kAtBarrier, "not all of a block reached __syncthreads"));
  }

  // Suspends the calling thread in `state`.
  void Wait(State state) {
    thread().state = state;
    if (_setjmp(thread().fiber->paused) == 0) _longjmp(scheduler_, 1);
  }

  unsigned block() const { return block_; }
  unsigned index() const { return index_; }
  SimulatedThread& thread() { return threads_[index_]; }

  static inline Grid* running = nullptr;

 private:
  unsigned InOrder(unsigned i, size_t count) const { return block_ % 2 == 0 ? i : count - 1 - i; }

  // Until every lane is done or at the barrier.
  void RunWarp(unsigned first) {
    const std::span<SimulatedThread> lanes(&threads_[first], kWarpSize);
    do {
      for (unsigned lane = 0; lane < kWarpSize; ++lane) Resume(first + InOrder(lane, kWarpSize));
      for (unsigned lane = 0; lane < kWarpSize; ++lane) {
        lanes[lane].received = lanes[(lane ^ lanes[lane].lane_mask) % kWarpSize].given;
      }
    } while (Release(lanes, State::kAtShuffle, "not all of a warp reached a shuffle"));
  }

  // Whether `threads` were waiting in `state`, which is for all or for none.
  static bool Release(std::span<SimulatedThread> threads, State state, const char* complaint) {
    const auto waiting = std::ranges::count(threads, state, &SimulatedThread::state);
    if (waiting == 0) return false;
    if (waiting != std::ssize(threads)) throw std::logic_error(complaint);
    for (SimulatedThread& thread : threads) thread.state = State::kReady;
    return true;
  }

  void Resume(unsigned index) {
    index_ = index;
    if (thread().state != State::kReady) return;
    if (thread().fiber == nullptr) thread().fiber = TakeFiber();
    if (_setjmp(scheduler_) == 0) thread().fiber->Continue();
    if (thread().state == State::kDone) idle_.push_back(thread().fiber);
  }

  Fiber* TakeFiber() {
    if (idle_.empty()) return fibers_.emplace_back(std::make_unique<Fiber>(RunThreads)).get();
    Fiber* fiber = idle_.back();
    idle_.pop_back();
    return fiber;
  }

  static void RunThreads() {
    while (true) {
      running->kernel_();
      running->Wait(State::kDone);
    }
  }

  const std::function<void()>& kernel_;
  std::vector<SimulatedThread> threads_;
  std::vector<std::unique_ptr<Fiber>> fibers_;
  std::vector<Fiber*> idle_;
  std::jmp_buf scheduler_;
  unsigned block_ = 0;
  unsigned index_ = 0;
};

}  // namespace

void RunGrid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  if (threads % kWarpSize != 0) throw std::logic_error("only whole warps are simulated");
  Grid grid(threads, kernel);
  for (unsigned block = 0; block < blocks; ++block) grid.RunBlock(block);
}

unsigned BlockIndex() { return Grid::running->block(); }

unsigned ThreadIndex() { return Grid::running->index(); }

void AwaitBlock() { Grid::running->Wait(State::kAtBarrier); }

float ExchangeInWarp(float value, int lane_mask) {
  SimulatedThread& thread = Grid::running->thread();
  thread.given = value;
  thread.lane_mask = lane_mask;
  Grid::running->Wait(State::kAtShuffle);
  return thread.received;
}

}  // namespace tessera::testing::simulator
