#include "worker/tasks/prompt_cache.h"

#include <gtest/gtest.h>

namespace tessera::testing {
namespace {

// Its encodings hold the number of the call that made them.
class NumberingEncoder final : public models::PromptEncoder {
 public:
  static constexpr int64_t kBytes = 100'000;

  nn::Conditioning EncodeText(const std::optional<std::string>& /*text*/,
                              const TextOptions& /*options*/) const override {
    return {{"text", at::full({kBytes / 4}, ++calls_, at::kInt)}};
  }
  TokenCount CountTokens(const std::string& /*text*/,
                         const TextOptions& /*options*/) const override {
    return {};
  }

  int CallFor(tasks::PromptCache& cache, const std::optional<std::string>& text,
              const Options& options) const {
    const at::Tensor encoded = cache.EncodeText(*this, text, options.ForText()).at("text");
    const int call = encoded.min().item<int>();
    encoded.zero_();  // Which must not reach the cache.
    return call;
  }

 private:
  mutable int calls_ = 0;
};

TEST(PromptCache, TellsApartAllThatATextsEncodingDependsOn) {
  const NumberingEncoder encoder;
  tasks::PromptCache cache(100 * NumberingEncoder::kBytes);
  v1::GenerateRequest skipping;
  skipping.set_clip_skip(1);
  v1::GenerateRequest webui;
  webui.set_prompt_syntax("webui");
  const std::string old_file = "old", new_file = "new";
  const std::vector<std::pair<std::optional<std::string>, models::PromptEncoder::Options>> cases = {
      {"a", {}},
      {"", {}},
      {std::nullopt, {}},
      {"a", {.request = &skipping}},
      {"a", {.expands_words = false}},
      {"a", {.request = &webui}},
      {"a", {.request = &webui, .embeddings = {{"a", &old_file}}}},
      {"a", {.request = &webui, .embeddings = {{"a", &new_file}}}},
      {"a", {.adapters = {{"text_encoder", nn::Adapter::Create({}, {})}}}},
      {"a", {.adapters = {{"text_encoder", nn::Adapter::Create({}, {})}}}}};
  for (int pass = 0; pass < 2; ++pass) {
    int call = 0;
    for (const auto& [text, options] : cases)
      EXPECT_EQ(encoder.CallFor(cache, text, options), ++call);
  }
  EXPECT_EQ(encoder.CallFor(cache, "a",
                            {.size = {64, 64},
                             .request = &skipping,
                             .is_negative = true,
                             .adapters = {{"unet", nn::Adapter::Create({}, {})}}}),
            1);
}

TEST(PromptCache, DropsTheLeastRecentlyUsedToStayWithinItsBytes) {
  const NumberingEncoder encoder;
  constexpr int64_t kRoomForTwo = 5 * NumberingEncoder::kBytes / 2;
  tasks::PromptCache cache(kRoomForTwo);
  const std::string too_long(kRoomForTwo, 'x');
  const std::vector<std::pair<std::string, int>> calls = {
      {"a", 1}, {"b", 2},      {"a", 1},      {"c", 3}, {"a", 1},
      {"b", 4}, {too_long, 5}, {too_long, 6}, {"a", 1}, {"b", 4}};
  for (const auto& [text, call] : calls) {
    EXPECT_EQ(encoder.CallFor(cache, text, {}), call);
    EXPECT_LE(cache.bytes(), kRoomForTwo);
  }

  tasks::PromptCache off(0);
  EXPECT_EQ(encoder.CallFor(off, "a", {}), 7);
  EXPECT_EQ(encoder.CallFor(off, "a", {}), 8);
}

}  // namespace
}  // namespace tessera::testing
