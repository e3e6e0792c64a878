#pragma once

#include <functional>
#include <string>

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "worker/models/diffusion_model.h"

namespace tessera::testing {

// A value from diffusers, made by tools/fixtures/make_goldens.py.
at::Tensor Golden(const std::string& name);

// Of the golden batch: `rows` of its two rows, from `first` on.
nn::Conditioning GoldenConditioning(int64_t first = 0, int64_t rows = 2);

const models::DiffusionModel& Postcard();
// A UNet of SDXL's dimensions, measured.
nn::Network SdxlSizedUnet();

// The largest difference, over the largest magnitude in `expected`, is at most `tolerance`. The
// default allows for fp32 sums in another order, and nothing more.
::testing::AssertionResult IsClose(const at::Tensor& actual, const at::Tensor& expected,
                                   double tolerance = 2e-5);

// The message of the ModelError that `work` throws.
std::string ModelErrorOf(const std::function<void()>& work);

// Runs body(rank) for every rank at once, each on a thread.
void RunOnThreads(int ranks, const std::function<void(int)>& body);

}  // namespace tessera::testing
