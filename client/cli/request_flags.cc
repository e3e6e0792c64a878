#include "client/cli/request_flags.h"

#include <cmath>
#include <functional>

#include <absl/cleanup/cleanup.h>

#include "common/base/files.h"
#include "common/base/limits.h"
#include "common/flags/layout_flags.h"

namespace tessera::cli {
namespace {

const Spellings<v1::Priority> kPriorityNames = {
    {"low", v1::PRIORITY_LOW}, {"normal", v1::PRIORITY_NORMAL}, {"high", v1::PRIORITY_HIGH}};

std::string ReadUpload(const std::string& flag, const std::string& file) {
  std::string bytes = ValueOrThrow(ReadBytes(file, kMaxRequestBytes), flag);
  if (bytes.empty()) throw CLI::ValidationError(flag, file + ": is empty");
  return bytes;
}

// Reads NAME[:SCALE] into a Lora or a Control. `given` is what an error quotes.
template <typename Adapter>
void ReadNameAndScale(const std::string& given, const std::string& text, Adapter& adapter) {
  const size_t colon = text.rfind(':');
  adapter.set_name(text.substr(0, colon));
  if (adapter.name().empty()) throw CLI::ValidationError(given, "must start with a name");
  if (colon == std::string::npos) return;
  float scale = 0;
  if (!absl::SimpleAtof(text.substr(colon + 1), &scale) || !std::isfinite(scale)) {
    throw CLI::ValidationError(given, "the scale must be a number, such as 0.8");
  }
  adapter.set_scale(scale);
}

void ReadControl(const std::string& text, v1::Control& control) {
  const std::string given = "--control " + text;
  const size_t equals = text.find('=');
  if (equals == std::string::npos || equals + 1 == text.size()) {
    throw CLI::ValidationError(given, "must be NAME[:SCALE]=FILE, as in canny:0.8=edges.png");
  }
  ReadNameAndScale(given, text.substr(0, equals), control);
  control.set_image(ReadUpload("--control", text.substr(equals + 1)));
}

CLI::Option* AddRepeatable(CLI::App& command, const std::string& flag,
                           const std::function<void(const std::string&)>& read,
                           const std::string& help) {
  const CLI::callback_t read_all = [read](const CLI::results_t& texts) {
    for (const std::string& text : texts) read(text);
    return true;
  };
  return command.add_option(flag, read_all, help + "; may be repeated")->take_all();
}

// While it lives, the flags that are added to `command` go under `heading`.
auto UnderHeading(CLI::App& command, const std::string& heading) {
  CLI::OptionDefaults* defaults = command.option_defaults();
  const std::string before = defaults->get_group();
  defaults->group(heading);
  return absl::MakeCleanup([defaults, before] { defaults->group(before); });
}

}  // namespace

std::string GivenFlag(const CLI::App& command, const std::string& heading) {
  for (const CLI::Option* flag : command.parse_order()) {
    if (flag->get_group() == heading) return flag->get_name();
  }
  return "";
}

void RequestFlags::AddSharedTo(CLI::App& command) {
  command.add_option("--prompt", prompt_, "What to paint, or the text to continue");
  AddNumber<uint64_t>(command, "--seed", seed_, "Each further image adds 1 (default: random)");
  AddChoice(command, "--priority", priority_, kPriorityNames, "Default: normal");
}

void RequestFlags::AddTo(CLI::App& command) {
  AddSharedTo(command);
  const auto heading = UnderHeading(command, kImageFlags);
  AddText(command, "--negative-prompt", negative_prompt_, "What to steer away from");
  AddNumber<int32_t>(command, "--steps", steps_, "Default: the model's");
  AddNumber<float>(command, "--guidance", guidance_,
                   "diffusers' guidance_scale for this model (default: the model's)");
  AddNumber<float>(command, "--guidance-rescale", guidance_rescale_,
                   "From 0 to 1, against overexposure (default: 0)");
  AddNumber<int32_t>(command, "--clip-skip", clip_skip_,
                     "Text encoder layers to leave out; 1 is a web UI's 2 (default: 0)");
  AddNumber<int32_t>(command, "--cache-interval", cache_interval_,
                     "Run the whole UNet only every N steps: faster, and approximate (default: 1)");
  AddNumber<float>(command, "--cache-threshold", cache_threshold_,
                   "Skip a transformer's other blocks while the first one's residual changes by "
                   "no more, as with 0.1: faster, and approximate (default: 0, for never)");
  AddSizeFlag(command, size_);
  AddNumber<int32_t>(command, "--count", count_, "How many images or videos (default: 1)");
  AddNumber<int32_t>(command, "--frames", frames_, "Of a video (default: the model's)");
  AddNumber<int32_t>(command, "--frame-rate", frame_rate_,
                     "Frames a second (default: the model's)");
  AddText(command, "--scheduler", scheduler_, "Default: the model's")->type_name("NAME");
  AddUploadsTo(command);
  AddNumber<int32_t>(command, "--quality", quality_, "Of JPEG and WebP, 1 to 100 (default: 90)");
}

void RequestFlags::AddTextTo(CLI::App& command) {
  const auto heading = UnderHeading(command, kTextFlags);
  AddNumber<int32_t>(command, "--max-tokens", max_tokens_, "Default: 64");
  AddNumber<float>(command, "--temperature", temperature_,
                   "0 takes the likeliest token each time (default: 1)");
  AddNumber<int32_t>(command, "--top-k", top_k_, "Draw among so many tokens (default: 0, for all)");
  AddNumber<float>(command, "--top-p", top_p_,
                   "Draw among the fewest tokens that are this likely together (default: 1)");
  const auto read_stop = [this](const std::string& text) { stops_.add_stop(text); };
  AddRepeatable(command, "--stop", read_stop, "End before this text")->type_name("TEXT");
}

void RequestFlags::AddUploadsTo(CLI::App& command) {
  const auto add_file = [&](const std::string& flag, std::string* bytes, const std::string& help) {
    const auto read = [=](const std::string& file) { *bytes = ReadUpload(flag, file); };
    return command.add_option_function<std::string>(flag, read, help)->type_name("FILE");
  };
  CLI::Option* image =
      add_file("--image", uploads_.mutable_image(), "A PNG, JPEG or WebP to start from");
  add_file("--mask", uploads_.mutable_mask(), "White where the image is to be painted anew")
      ->needs(image);
  AddNumber<float>(command, "--strength", strength_,
                   "Near 0 keeps the image, 1 leaves nothing of it (default: the model's)")
      ->needs(image);
  const auto read_reference = [this](const std::string& file) {
    uploads_.add_references(ReadUpload("--reference", file));
  };
  AddRepeatable(command, "--reference", read_reference, "An image to edit or draw on")
      ->type_name("FILE");
  const auto read_lora = [this](const std::string& text) {
    ReadNameAndScale("--lora " + text, text, *uploads_.add_loras());
  };
  AddRepeatable(command, "--lora", read_lora, "One of the server's LoRAs")
      ->type_name("NAME[:SCALE]");
  const auto read_control = [this](const std::string& text) {
    ReadControl(text, *uploads_.add_controls());
  };
  AddRepeatable(command, "--control", read_control, "A ControlNet and its image")
      ->type_name("NAME[:SCALE]=FILE");
}

void RequestFlags::AddFormatTo(CLI::App& command) {
  AddChoice(command, "--format", format_, media::kFormats, "Default: png")->group(kImageFlags);
}

v1::GenerateRequest RequestFlags::Request() const {
  v1::GenerateRequest request = uploads_;
  if (size_) {
    request.set_width(static_cast<int32_t>(size_->width));
    request.set_height(static_cast<int32_t>(size_->height));
  }
  request.set_prompt(prompt_);
  request.set_priority(priority_);
  request.set_guidance_rescale(guidance_rescale_);
  request.set_clip_skip(clip_skip_);
  request.set_cache_threshold(cache_threshold_);
  if (cache_interval_) request.set_cache_interval(*cache_interval_);
  if (negative_prompt_) request.set_negative_prompt(*negative_prompt_);
  if (seed_) request.set_seed(*seed_);
  if (steps_) request.set_steps(*steps_);
  if (guidance_) request.set_guidance(*guidance_);
  if (count_) request.set_count(*count_);
  if (scheduler_) request.set_scheduler(*scheduler_);
  if (strength_) request.set_strength(*strength_);
  if (format_) request.set_format(Spell(*format_, media::kFormats));
  if (quality_) request.set_quality(*quality_);
  if (frames_) request.set_frames(*frames_);
  if (frame_rate_) request.set_frame_rate(*frame_rate_);
  return request;
}

v1::CompleteRequest RequestFlags::Completion() const {
  v1::CompleteRequest request = stops_;
  request.set_prompt(prompt_);
  request.set_priority(priority_);
  request.set_top_k(top_k_);
  if (seed_) request.set_seed(*seed_);
  if (max_tokens_) request.set_max_tokens(*max_tokens_);
  if (temperature_) request.set_temperature(*temperature_);
  if (top_p_) request.set_top_p(*top_p_);
  return request;
}

}  // namespace tessera::cli
