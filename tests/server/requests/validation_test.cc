#include "server/requests/validation.h"

#include <absl/strings/escaping.h>
#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include "common/media/image.h"
#include "server/requests/uploads.h"

namespace tessera::server {
namespace {

absl::StatusOr<v1::GenerateRequest> Check(const std::string& request_text,
                                          const std::string& more_of_the_model = "") {
  v1::ModelInfo model;
  EXPECT_TRUE(google::protobuf::TextFormat::MergeFromString(
      "schedulers: 'euler' controlnets: 'edges' "
      "defaults { width: 256 height: 256 steps: 20 guidance: 3 scheduler: 'euler' } "
      "limits { size_multiple: 8 max_side: 8192 max_pixels: 16777216 max_steps: 1000 "
      "         max_guidance: 100 max_count: 64 max_prompt_bytes: 5 max_upload_pixels: 1000 "
      "         max_loras: 1 max_clip_skip: 2 max_cache_interval: 5 } " +
          more_of_the_model,
      &model));
  v1::GenerateRequest request;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(request_text, &request));
  absl::StatusOr<JobSpec> spec = Validate(request, model);
  if (!spec.ok()) return spec.status();
  const absl::Status decoded = DecodeUploads(*spec, model);
  if (!decoded.ok()) return decoded;
  return spec->generate();
}

std::string SettingsText(const v1::GenerateRequest& request) {
  JobSpec spec;
  *spec.mutable_generate() = request;
  return SettingsOf(spec).ShortDebugString();
}

const char* const kFullModel =
    "takes_loras: true default_strength: 0.8 default_inpaint_strength: 1";

// A field that holds a PNG of one grey.
std::string Upload(const std::string& field, Extent extent, uint8_t grey = 255) {
  const std::vector<uint8_t> rgb(3 * extent.pixels(), grey);
  return field + ": '" + absl::CEscape(media::Encode(rgb.data(), extent, {}).value()) + "' ";
}

TEST(Validate, ImagesGiveTheSizeAndAreScaledToIt) {
  const v1::GenerateRequest redraw = Check(Upload("image", {17, 31}), kFullModel).value();
  EXPECT_EQ(SettingsText(redraw),
            R"(width: 24 height: 16 steps: 20 guidance: 3 scheduler: "euler" strength: 0.8)");
  EXPECT_EQ(redraw.image(), std::string(size_t{3} * 24 * 16, '\xFF'));

  const v1::GenerateRequest inpaint =
      Check(Upload("image", {17, 31}) + Upload("mask", {3, 3}) + "width: 8", kFullModel).value();
  EXPECT_EQ(inpaint.strength(), 1);
  EXPECT_EQ(inpaint.mask().size(), 8 * 16);

  const v1::GenerateRequest steered =
      Check("controls { name: 'edges' " + Upload("image", {8, 16}) + "}").value();
  EXPECT_EQ(steered.width(), 16);
  EXPECT_EQ(steered.controls(0).scale(), 1);
}

TEST(Validate, NamesWhatIsWrongWithImagesAndAdapters) {
  const std::string image = Upload("image", {8, 8});
  for (const auto& [request, message] : std::vector<std::pair<std::string, std::string>>{
           {"image: 'GIF89a...'", "image: "},
           {Upload("image", {40, 40}), "1000"},
           {Upload("image", {7, 20}), "image: size 20x7: each side must be at least 8"},
           {Upload("mask", {8, 8}), "mask: needs an image"},
           {image + Upload("mask", {8, 8}, 0), "mask: has no white part"},
           {"strength: 0.5", "strength: needs an image"},
           {image + "strength: nan", "strength nan: must be from"},
           {"controls { name: 'depth' }", "control \"depth\": must be one of edges"},
           {"controls { name: 'edges' }", "image of control edges: "},
           {"loras { name: '../a' }", "--lora-dir, or below it"},
           {"loras { name: '/a/b' }", "--lora-dir, or below it"},
           {"loras { name: 'a\\0' }", "--lora-dir, or below it"},
           {"loras { name: 'a' scale: inf }", "lora scale inf: must be from -100 to 100"},
           {"loras { name: 'a' } loras { name: 'b' }", "number of loras 2: must be from 0 to 1"},
           {"clip_skip: 3", "clip_skip 3: must be from 0 to 2"},
           {"cache_interval: 0", "cache_interval 0: must be from 1 to 5"},
           {"cache_interval: 6", "cache_interval 6: must be from 1 to 5"},
           {"format: 'gif'", "must be one of png, jpeg, webp"},
           {"quality: 0", "quality 0: must be from 1 to 100"}}) {
    const absl::Status status = Check(request, kFullModel).status();
    EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument) << message;
    EXPECT_THAT(status.ToString(), ::testing::HasSubstr(message));
  }
  EXPECT_EQ(Check(image).status().message(), "image: this model cannot start from one");
  EXPECT_EQ(Check("clip_skip: 1", "limits { max_clip_skip: 0 }").status().message(),
            "clip_skip 1: does not apply to this model (leave it out)");
  EXPECT_EQ(Check("loras {}").status().message(),
            "loras: this server was started without --lora-dir");
  EXPECT_EQ(Check(image, "needs_mask: true").status().message(),
            "this model only inpaints: give an image and a mask");
}

const char* const kEditingModel =
    "limits { size_multiple: 16 max_references: 2 max_pixels: 1048576 max_upload_pixels: 4000000 }";

TEST(Validate, ReferencesKeepTheirOwnSizesAndTheFirstGivesTheDefault) {
  const std::string both = Upload("references", {95, 70}) + Upload("references", {1000, 1500});
  const v1::GenerateRequest request = Check(both, kEditingModel).value();
  EXPECT_EQ(SettingsText(request),
            R"(width: 64 height: 80 steps: 20 guidance: 3 scheduler: "euler" references: 2)");
  EXPECT_EQ(request.references(0).size(), 3 * 80 * 64);
  EXPECT_EQ(request.references(1).size(), 3 * 832 * 1248);  // By way of 836 by 1254.
  EXPECT_EQ(SizeOf(Check(both + "width: 32", kEditingModel).value()), (Extent{80, 32}));
}

TEST(Validate, NamesWhatIsWrongWithReferences) {
  const std::string good = Upload("references", {64, 512});
  for (const auto& [request, message] : std::vector<std::pair<std::string, std::string>>{
           {"references: ['', '', '']", "references: 3 files, and this model takes at most 2"},
           {good + "references: ''", "references: file 2 of 2: the file is empty"},
           {Upload("references", {63, 64}), "size 64x63: each side must be at least 64"},
           {Upload("references", {513, 64}), "at most 8 times the other (crop it to 512)"},
           {Upload("references", {2001, 2000}), "4000000"},
           {Upload("image", {64, 64}), "give it as a reference"}}) {
    const absl::Status status = Check(request, kEditingModel).status();
    EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument) << message;
    EXPECT_THAT(status.ToString(), ::testing::HasSubstr(message));
  }
  EXPECT_THAT(Check(good + "width: 64 height: 64",
                    "limits { max_references: 1 max_upload_pixels: 40000 max_pixels: 4096 }")
                  .status()
                  .ToString(),
              ::testing::HasSubstr("has 32768 pixels, and this server takes at most 4096"));
  EXPECT_EQ(Check(good).status().message(), "references: this model takes none");
}

TEST(Validate, ACacheThresholdNeedsAModelThatHasOne) {
  const std::string transformer = "limits { max_cache_threshold: 1 }";
  EXPECT_TRUE(Check("cache_threshold: 0").ok());
  EXPECT_TRUE(Check("cache_threshold: 1", transformer).ok());
  EXPECT_THAT(Check("cache_threshold: 0.1").status().ToString(),
              ::testing::ContainsRegex("0.1: needs a transformer.*try cache_interval"));
  for (const std::string bad : {"-0.5", "1.5", "nan"}) {
    EXPECT_THAT(Check("cache_threshold: " + bad, transformer).status().ToString(),
                ::testing::HasSubstr(bad + ": must be from 0 to 1"));
  }
}

TEST(Validate, FillsInWhatIsLeftOut) {
  const v1::GenerateRequest resolved = Check("width: 512").value();
  EXPECT_EQ(SettingsText(resolved),
            R"(width: 512 height: 256 steps: 20 guidance: 3 scheduler: "euler")");
  EXPECT_EQ(resolved.count(), 1);
  EXPECT_FALSE(resolved.has_negative_prompt());
}

TEST(Validate, ZeroAndTheEmptyTextAreValues) {
  const v1::GenerateRequest resolved = Check("seed: 0 guidance: 0 negative_prompt: ''").value();
  EXPECT_EQ(resolved.seed(), 0);
  EXPECT_EQ(resolved.guidance(), 0);
  EXPECT_TRUE(resolved.has_negative_prompt());
}

TEST(Validate, TheModelSaysWhenAJobHasTwoBranches) {
  const auto branches = [](float guidance, std::optional<float> cfg_above) {
    v1::ModelInfo model;
    if (cfg_above) model.set_cfg_above(*cfg_above);
    v1::GenerateRequest request;
    request.set_guidance(guidance);
    return ShapeOf(ResolveRequest(request, model)).branches;
  };
  EXPECT_EQ(branches(1, 1), 1);
  EXPECT_EQ(branches(1.5, 1), 2);
  EXPECT_EQ(branches(0.5, 0), 2);
  EXPECT_EQ(branches(7, std::nullopt), 1);
}

TEST(Validate, AcceptsTheLimitsThemselves) {
  EXPECT_TRUE(
      Check("width: 8192 height: 2048 steps: 1000 guidance: 100 count: 64 prompt: '12345'").ok());
}

TEST(Validate, TakesFramesForVideoOnlyAndNamesTheNearestLength) {
  const std::string video =
      "task: TASK_VIDEO defaults { frames: 161 frame_rate: 25 } limits { frame_multiple: 8 "
      "max_frames: 1025 }";
  EXPECT_EQ(Check("", video).value().frames(), 161);
  EXPECT_EQ(Check("frames: 1025 frame_rate: 120", video).value().frame_rate(), 120);
  for (const auto& [request, message] :
       {std::pair("frames: 50", "frames 50: must be one more than a multiple of 8 (try 49 or 57)"),
        {"frames: 0", "frames 0: must be from 1 to 1025 (try 1)"},
        {"frames: 2147483647", "frames 2147483647: must be from 1 to 1025 (try 1025)"},
        {"width: 4096 height: 4096",
         "frames 161: width times height times frames must be at most 268435456 (try 9)"},
        {"frame_rate: 0", "frame_rate 0: must be from 1 to 120 (try 1)"}}) {
    EXPECT_EQ(Check(request, video).status(), absl::InvalidArgumentError(message));
  }
  EXPECT_EQ(Check("frames: 1").status().message(), "frames: this model makes still images");
}

TEST(Validate, HoldsATextToItsLimits) {
  v1::ModelInfo model;
  model.set_task(v1::TASK_TEXT);
  model.mutable_limits()->set_context_tokens(32);
  const auto check = [&](const std::string& text) {
    v1::CompleteRequest request;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &request));
    return Validate(request, model);
  };
  EXPECT_EQ(check("seed: 0").value().complete().ShortDebugString(),
            "max_tokens: 32 temperature: 1 top_p: 1 seed: 0");
  EXPECT_EQ(check("temperature: 0 top_p: 0 seed: 0").value().complete().ShortDebugString(),
            "max_tokens: 32 temperature: 0 top_p: 0 seed: 0");
  model.mutable_limits()->set_max_prompt_bytes(3);
  EXPECT_EQ(check("prompt: 'abc' max_tokens: 5").value().max_sequence_tokens(), 8);
  EXPECT_EQ(check("prompt: 'abc'").value().max_sequence_tokens(), 32);
  for (const auto& [request, message] : std::vector<std::pair<std::string, std::string>>{
           {"max_tokens: 0", "max_tokens 0: must be from 1 to 32 (try 1)"},
           {"max_tokens: 33", "max_tokens 33: must be from 1 to 32 (try 32)"},
           {"temperature: nan", "temperature nan: must be from 0 to 100 (try 0)"},
           {"top_k: -1", "top_k -1: must be from 0 to 2147483647 (try 0)"},
           {"top_p: 1.5", "top_p 1.5: must be from 0 to 1 (try 1)"},
           {"stop: ''", "stop: must not be empty"},
           {"stop: '" + std::string(257, 'a') + "'",
            "stop of 257 bytes: must be at most 256 bytes"},
           {"prompt: 'abcd'", "prompt of 4 bytes: must be at most 3 bytes"}}) {
    EXPECT_EQ(check(request).status(), absl::InvalidArgumentError(message));
  }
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
