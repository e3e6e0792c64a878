// GPT-2 (Radford et al., 2019), from transformers' GPT2LMHeadModel.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "worker/nn/network.h"
#include "worker/weights/config.h"
#include "worker/weights/naming.h"

namespace tessera::models {

struct Gpt2Spec {
  int64_t vocabulary = 0;
  int64_t positions = 0;
  int64_t channels = 0;
  int64_t hidden_channels = 0;
  int64_t heads = 0;
  int64_t layers = 0;
  double epsilon = 1e-5;
  nn::Activation activation = nn::Activation::kTanhGelu;

  // Refuses any option that is not implemented.
  static Gpt2Spec Read(const weights::Config& config);

  // Multiplications and additions to read `tokens` tokens and to predict the one after each of the
  // last `predictions`.
  double Flops(int64_t tokens, int64_t predictions) const;
};

// [vocabulary, channels]. It makes the network's input, and the logits from its output.
inline constexpr const char* kGpt2Embedding = "wte.weight";

// From embedded tokens to the last hidden states, both [batch, tokens, 1, channels]. With
// Step::histories each row continues its own text, by a whole prompt first and then by one token at
// a time. The embedding is left to the caller, so that one rank can hold it for both its uses.
nn::Network DescribeGpt2(const Gpt2Spec& spec);

// The network asks for upright matrices, and for Q, K and V apart: "h.0.attn.c_attn.q.weight".
std::vector<weights::StoredName> Gpt2Naming(const std::string& name);

}  // namespace tessera::models
