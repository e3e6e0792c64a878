#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "worker/nn/network.h"
#include "worker/weights/config.h"

namespace tessera::models {

// Describes diffusers' UNet2DConditionModel, or with no text tokens its UNet2DModel. Its residual
// sites are where a ControlNet's outputs go. Refuses any option that is not implemented. One that
// reads image prompts has an IP-Adapter's layers, attn2.to_k_ip and attn2.to_v_ip.
nn::Network DescribeUnet(const weights::Config& config, int64_t text_tokens,
                         bool reads_image_prompts = false);

// Lays out a UNet's segments, in the order of these calls. A ControlNet has the first half.
class UnetBuilder {
 public:
  UnetBuilder(const weights::Config& config, int64_t text_tokens, bool reads_image_prompts = false);

  nn::Network& network() { return network_; }
  int64_t first_width() const { return widths_[0]; }
  // The values that the way down leaves for the way up.
  const std::vector<ValueId>& skips() const { return skips_; }

  // After a first segment of first_width().
  void AddDownPath();
  void AddMiddle();
  void AddUpPath();

 private:
  bool reads_text() const { return text_tokens_ > 0; }
  std::vector<bool> AttendingBlocks(const std::string& key, const std::string& plain_type) const;
  void AddResnet(const std::string& scope, int64_t out, std::optional<ValueId> skip = std::nullopt);
  void AddAttention(const std::string& scope, int level, int64_t depth, int64_t groups);

  weights::Config config_;
  int64_t text_tokens_;
  bool reads_image_prompts_;
  int64_t groups_;
  double epsilon_;
  std::vector<int64_t> widths_, layers_;  // By level, which is a block's index on the way down.
  int deepest_;
  nn::Network network_;
  int64_t time_channels_;
  std::vector<ValueId> skips_;
};

}  // namespace tessera::models
