#pragma once

#include <string>

namespace tessera::testing {

// Rounding in fp32 scores above 80 dB, and leaving out one attention layer below 60.
inline constexpr double kSameImage = 65;

// The PSNR of two PNG files' pixels, in dB; 0 if their sizes differ.
double Psnr(const std::string& png, const std::string& other_png);

// An image from diffusers, made by tools/fixtures/make_goldens.py.
std::string GoldenImage(const std::string& name);

}  // namespace tessera::testing
