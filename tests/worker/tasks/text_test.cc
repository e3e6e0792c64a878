#include <limits>

#include <ATen/CPUGeneratorImpl.h>
#include <gmock/gmock.h>

#include "worker/models/gpt2/gpt2.h"
#include "worker/tasks/samplers/tokens.h"
#include "worker/tasks/text_stream.h"

namespace tessera::tasks {
namespace {

using ::testing::ElementsAre;

std::vector<std::string> Pieces(const std::vector<std::string>& tokens,
                                const std::vector<std::string>& stops = {}) {
  TextStream stream(stops);
  std::vector<std::string> pieces;
  for (size_t i = 0; i < tokens.size() && !stream.is_stopped(); ++i)
    pieces.push_back(stream.Add(tokens[i], i + 1 == tokens.size()));
  return pieces;
}

TEST(TextStream, HoldsACharacterUntilItIsWhole) {
  EXPECT_THAT(Pieces({"a\xF0\x9F", "\x90", "\x88!"}), ElementsAre("a", "", "🐈!"));
}

TEST(TextStream, ReplacesWhatIsNoCharacterAsPythonDoes) {
  EXPECT_THAT(Pieces({"\x90", "\xE2\x82", "a", "\xED\xA0", "\xF0\x9F"}),
              ElementsAre("\uFFFD", "", "\uFFFDa", "\uFFFD\uFFFD", "\uFFFD"));
}

TEST(TextStream, EndsBeforeTheFirstStopStringAcrossTokens) {
  EXPECT_THAT(Pieces({"one e", "n", "d. two", "three"}, {"two", "end"}),
              ElementsAre("one ", "", ""));
  EXPECT_THAT(Pieces({"aa", "ab"}, {"aab"}), ElementsAre("", "a"));
  EXPECT_THAT(Pieces({"x\xE7", "\x8C\xAB", "y"}, {"猫"}), ElementsAre("x", ""));
}

TEST(TextStream, GivesUpWhatOnlyBeganLikeAStopString) {
  EXPECT_THAT(Pieces({"en", "ter", " en"}, {"end"}), ElementsAre("", "enter", " en"));
}

TEST(DrawToken, TakesTheLikeliestAtEveryExtreme) {
  at::Generator generator = at::detail::createCPUGenerator(0);
  for (const at::Tensor& logits :
       {at::tensor({-9.F, -1.F, -2.F}), at::tensor({-1.F, 0.F, -0.5F})}) {
    for (const TokenChoice choice : {TokenChoice{0}, {1e-42F}, {100, 1}, {100, 0, 0}}) {
      EXPECT_EQ(DrawToken(logits.unsqueeze(0), choice, generator), 1) << choice.temperature;
    }
  }
}

TEST(DrawToken, RefusesLogitsThatAreNotFinite) {
  at::Generator generator = at::detail::createCPUGenerator(0);
  for (const float bad :
       {std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::infinity()}) {
    EXPECT_EQ(DrawToken(at::tensor({1.F, bad, 2.F}).unsqueeze(0), {}, generator), std::nullopt);
  }
}

TEST(Gpt2, HasThePublishedSizeAndTwiceThatInFlopsForAToken) {
  const auto spec = models::Gpt2Spec::Read(weights::Config::Parse("config.json", "{}"));
  nn::Network network = models::DescribeGpt2(spec);
  nn::Measure(network, weights::Checkpoint::Random());
  EXPECT_EQ(network.parameters() + spec.vocabulary * spec.channels, 124'439'808);
  EXPECT_NEAR(spec.Flops(1, 1) / 2 / 124'439'808, 1, 0.01);
}

}  // namespace
}  // namespace tessera::tasks
