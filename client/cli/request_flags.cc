#include "client/cli/request_flags.h"

#include <cmath>
#include <functional>
#include <limits>

#include <absl/cleanup/cleanup.h>

#include "common/base/files.h"
#include "common/base/limits.h"
#include "common/flags/layout_flags.h"

namespace tessera::cli {
namespace {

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

// A flag that is given once for all the controls of `request`, or once for each. It must be added
// after --control, since CLI11 reads flags in the order that they were added.
CLI::Option* AddOfControls(CLI::App& command, const std::string& flag, v1::GenerateRequest& request,
                           const std::function<void(const std::string&, v1::Control&)>& read,
                           const std::string& help) {
  const CLI::callback_t read_all = [flag, read, &request](const CLI::results_t& texts) {
    const int controls = request.controls_size();
    if (controls > 0 && texts.size() > 1 && std::ssize(texts) != controls) {
      throw CLI::ValidationError(
          flag, absl::StrCat("is given ", texts.size(), " times for ", controls,
                             " of --control; give it once for all, or once for each"));
    }
    for (int i = 0; i < controls; ++i) {
      read(texts[texts.size() > 1 ? i : 0], *request.mutable_controls(i));
    }
    return true;
  };
  return command.add_option(flag, read_all, help + "; once for all controls, or for each")
      ->take_all()
      ->needs("--control");
}

float ReadFloat(const std::string& flag, const std::string& text) {
  return ReadNumber(flag, text, std::numeric_limits<float>::lowest(),
                    std::numeric_limits<float>::max());
}

// While it lives, the flags that are added to `command` go under `heading`.
auto UnderHeading(CLI::App& command, const std::string& heading) {
  CLI::OptionDefaults* defaults = command.option_defaults();
  const std::string before = defaults->get_group();
  defaults->group(heading);
  return absl::MakeCleanup([defaults, before] { defaults->group(before); });
}

}  // namespace

std::string ReadUpload(const std::string& flag, const std::string& file) {
  std::string bytes = ValueOrThrow(ReadBytes(file, kMaxRequestBytes), flag);
  if (bytes.empty()) throw CLI::ValidationError(flag, file + ": is empty");
  return bytes;
}

v1::Lora ReadLora(const std::string& given, const std::string& text) {
  v1::Lora lora;
  ReadNameAndScale(given, text, lora);
  return lora;
}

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
  command
      .add_option("--prompt-syntax", *direct_.mutable_prompt_syntax(),
                  "webui reads any length, (weights:1.2), BREAK, <lora:NAME:SCALE> and embeddings "
                  "(default: plain, as diffusers)")
      ->type_name("plain|webui");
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
  AddText(command, "--scheduler", scheduler_,
          "A sampler, such as dpmpp-2m-karras or \"Euler a\" (default: the model's)")
      ->type_name("NAME");
  AddLaterPassesTo(command);
  AddInputImageTo(command);
  AddAdaptersTo(command);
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

void RequestFlags::AddLaterPassesTo(CLI::App& command) {
  AddNumber<float>(command, "--hires-scale", hires_scale_,
                   "Hires fix: scale the latents up, 1 to 4 times, and sample again");
  const auto read_size = [this](const std::string& text) {
    const Extent size = ReadSize("--hires-size", text);
    direct_.set_hires_width(static_cast<int32_t>(size.width));
    direct_.set_hires_height(static_cast<int32_t>(size.height));
  };
  command.add_option_function<std::string>("--hires-size", read_size, "Hires fix to this size")
      ->type_name("WxH");
  AddNumber<float>(command, "--hires-strength", hires_strength_,
                   "How much the second pass may change (default: 0.7)");
  AddNumber<int32_t>(command, "--hires-steps", hires_steps_,
                     "Of the second pass (default: --steps)");
  command
      .add_option("--hires-upscaler", *direct_.mutable_hires_upscaler(),
                  "latent (the default), latent-bicubic, latent-nearest or latent-nearest-exact")
      ->type_name("NAME");
  AddNumber<float>(command, "--refiner-start", refiner_start_,
                   "The server's refiner takes over after this share of the schedule, such as 0.8");
}

void RequestFlags::AddInputImageTo(CLI::App& command) {
  const auto add_file = [&](const std::string& flag, std::string* bytes, const std::string& help) {
    const auto read = [=](const std::string& file) { *bytes = ReadUpload(flag, file); };
    return command.add_option_function<std::string>(flag, read, help)->type_name("FILE");
  };
  add_file("--image", direct_.mutable_image(), "A PNG, JPEG or WebP to start from");
  AddNumber<float>(command, "--strength", strength_,
                   "Near 0 keeps the image, 1 leaves nothing of it (default: the model's)");
  command
      .add_option("--resize", *direct_.mutable_resize(),
                  "How the image comes to other proportions (default: stretch)")
      ->type_name("stretch|crop|fill");
  add_file("--mask", direct_.mutable_mask(), "White where the image is to be painted anew");
  AddNumber<int32_t>(command, "--mask-padding", mask_padding_,
                     "Paint only the mask's box and so many pixels around it, at --size");
  AddNumber<float>(command, "--mask-blur", mask_blur_, "Soften the mask's edge, in pixels");
  command.add_flag("--invert-mask", invert_mask_, "Paint where the mask is black");
  command
      .add_option("--masked-content", *direct_.mutable_masked_content(),
                  "What the part to paint starts from (default: original)")
      ->type_name("original|fill");
  command.get_option("--mask")->needs("--image");
  command.get_option("--strength")->needs("--image");
}

void RequestFlags::AddAdaptersTo(CLI::App& command) {
  const auto read_reference = [this](const std::string& file) {
    direct_.add_references(ReadUpload("--reference", file));
  };
  AddRepeatable(command, "--reference", read_reference,
                "An image to edit or draw on, or for the server's IP-Adapter")
      ->type_name("FILE");
  AddNumber<float>(command, "--reference-scale", reference_scale_,
                   "How much the IP-Adapter's images count (default: 1)");
  const auto read_lora = [this](const std::string& text) {
    *direct_.add_loras() = ReadLora("--lora " + text, text);
  };
  AddRepeatable(command, "--lora", read_lora, "One of the server's LoRAs")
      ->type_name("NAME[:SCALE]");
  const auto read_control = [this](const std::string& text) {
    ReadControl(text, *direct_.add_controls());
  };
  AddRepeatable(command, "--control", read_control, "A ControlNet and its image")
      ->type_name("NAME[:SCALE]=FILE");
  const auto read_start = [](const std::string& text, v1::Control& control) {
    control.set_start(ReadFloat("--control-start", text));
  };
  AddOfControls(command, "--control-start", direct_, read_start,
                "Steer from this share of the steps (default: 0)")
      ->type_name("X");
  const auto read_end = [](const std::string& text, v1::Control& control) {
    control.set_end(ReadFloat("--control-end", text));
  };
  AddOfControls(command, "--control-end", direct_, read_end, "Steer up to this share (default: 1)")
      ->type_name("X");
  const auto read_resize = [](const std::string& text, v1::Control& control) {
    control.set_resize(text);
  };
  AddOfControls(command, "--control-resize", direct_, read_resize, "As --resize")
      ->type_name("stretch|crop|fill");
}

void RequestFlags::AddFormatTo(CLI::App& command) {
  AddChoice(command, "--format", format_, media::kFormats, "Default: png")->group(kImageFlags);
}

v1::GenerateRequest RequestFlags::Request() const {
  v1::GenerateRequest request = direct_;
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
  if (hires_scale_) request.set_hires_scale(*hires_scale_);
  if (hires_strength_) request.set_hires_strength(*hires_strength_);
  if (hires_steps_) request.set_hires_steps(*hires_steps_);
  if (refiner_start_) request.set_refiner_start(*refiner_start_);
  if (mask_padding_) request.set_mask_padding(*mask_padding_);
  if (mask_blur_) request.set_mask_blur(*mask_blur_);
  if (reference_scale_) request.set_reference_scale(*reference_scale_);
  request.set_invert_mask(invert_mask_);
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
