#include "server/api/validation.h"

#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

namespace tessera::server {
namespace {

absl::StatusOr<Order> Check(const std::string& request_text) {
  v1::ModelInfo model;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(
      "schedulers: 'euler' "
      "defaults { width: 256 height: 256 steps: 20 guidance: 3 scheduler: 'euler' } "
      "limits { size_multiple: 8 max_side: 8192 max_pixels: 16777216 max_steps: 1000 "
      "         max_guidance: 100 max_count: 64 max_prompt_bytes: 5 }",
      &model));
  v1::GenerateRequest request;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(request_text, &request));
  return Validate(request, model);
}

TEST(Validate, FillsInWhatIsLeftOut) {
  const Order order = Check("width: 512").value();
  EXPECT_EQ(order.settings.ShortDebugString(),
            R"(width: 512 height: 256 steps: 20 guidance: 3 scheduler: "euler")");
  EXPECT_EQ(order.count, 1);
  EXPECT_EQ(order.negative_prompt, std::nullopt);
}

TEST(Validate, ZeroAndTheEmptyTextAreValues) {
  const Order order = Check("seed: 0 guidance: 0 negative_prompt: ''").value();
  EXPECT_EQ(order.seed, 0);
  EXPECT_EQ(order.settings.guidance(), 0);
  EXPECT_EQ(order.negative_prompt, "");
}

TEST(Validate, AcceptsTheLimitsThemselves) {
  EXPECT_TRUE(
      Check("width: 8192 height: 2048 steps: 1000 guidance: 100 count: 64 prompt: '12345'").ok());
}

TEST(RequestId, IsTheClientsOnlyIfThatIsPlain) {
  EXPECT_EQ(RequestId("job-7.a:b_c"), "job-7.a:b_c");
  for (const std::string& given :
       {std::string(), std::string("a b"), std::string("a\0", 2), std::string(65, 'a')}) {
    EXPECT_EQ(RequestId(given).size(), 16);
  }
}

TEST(Validate, NamesTheFieldTheValueAndTheLimit) {
  for (const auto& [request, message] : {
           std::pair("height: 100", "size 256x100: height must be a multiple of 8 (try 96 or 104)"),
           {"width: 0", "size 0x256: width must be from 8 to 8192 (try 8)"},
           {"width: 2147483647", "size 2147483647x256: width must be from 8 to 8192 (try 8192)"},
           {"width: 8192 height: 8192",
            "size 8192x8192: width times height must be at most 16777216 (try 4096x4096)"},
           {"steps: 0", "steps 0: must be from 1 to 1000 (try 1)"},
           {"steps: 1001", "steps 1001: must be from 1 to 1000 (try 1000)"},
           {"guidance: nan", "guidance nan: must be from 0 to 100 (try 0)"},
           {"guidance: inf", "guidance inf: must be from 0 to 100 (try 100)"},
           {"guidance: 100.00001", "guidance 100.0000076: must be from 0 to 100 (try 100)"},
           {"preview_interval: -1", "preview_interval -1: must be from 0 to 1000 (try 0)"},
           {"priority: 7", "priority 7: must be PRIORITY_LOW, PRIORITY_NORMAL or PRIORITY_HIGH"},
           {"count: -1", "count -1: must be from 1 to 64 (try 1)"},
           {"prompt: '123456'", "prompt of 6 bytes: must be at most 5 bytes"},
           {"negative_prompt: '123456'", "negative_prompt of 6 bytes: must be at most 5 bytes"},
           {"scheduler: 'a\\nb'", R"(scheduler "a\nb": must be one of euler)"},
       }) {
    EXPECT_EQ(Check(request).status(), absl::InvalidArgumentError(message));
  }
}

}  // namespace
}  // namespace tessera::server
