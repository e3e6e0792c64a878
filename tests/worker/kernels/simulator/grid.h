// CUDA's execution model on one CPU thread, for grids and blocks of one dimension.
//
// Blocks run one after another, and a block's threads are fibers. A warp runs as far ahead as
// barriers let it, and every other block runs its threads in reverse, so that a missing barrier
// shows as a wrong result.
#pragma once

#include <functional>

namespace tessera::testing::simulator {

// Runs `kernel` for each thread. Throws std::logic_error if a barrier or a shuffle is not reached
// by all the threads that it is for.
void RunGrid(unsigned blocks, unsigned threads, const std::function<void()>& kernel);

// For the kernel to call.
unsigned BlockIndex();
unsigned ThreadIndex();
void AwaitBlock();
// The `value` of the lane whose number is this one's xor `lane_mask`.
float ExchangeInWarp(float value, int lane_mask);

}  // namespace tessera::testing::simulator
