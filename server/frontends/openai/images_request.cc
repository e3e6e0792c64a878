#include "server/frontends/openai/images_request.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>
#include <utility>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "common/job/job_spec.h"
#include "common/net/server/http_errors.h"
#include "server/frontends/http/field_reader.h"
#include "server/frontends/http/message_fields.h"
#include "server/frontends/http/multipart.h"
#include "server/frontends/openai/images_mask.h"
#include "server/requests/checks.h"

namespace tessera::server {
namespace {

constexpr int kMaxPartialImages = 3;
constexpr char kDallEPrefix[] = "dall-e-";
constexpr char kGptImagePrefix[] = "gpt-image-";

// They choose among OpenAI's services, and tools send them unasked.
constexpr std::array kIgnoredFields = {
    "complexity",        "input_fidelity", "moderation", "quality",
    "safety_identifier", "store",          "style",      "user"};

// The fields of a GenerateRequest that this API has in its own way, with their names here. All the
// others are extra fields, under their own names.
using Names = std::map<std::string, std::string>;
const Names kOwnNames = {{"count", "n"},
                         {"format", "output_format"},
                         {"guidance", "guidance_scale"},
                         {"height", "size"},
                         {"image", "image"},
                         {"mask", "mask"},
                         {"preview_interval", "partial_images"},
                         {"quality", "output_compression"},
                         {"references", "image"},
                         {"steps", "num_inference_steps"},
                         {"width", "size"}};

void ReadImageSize(FieldReader& fields, v1::GenerateRequest& request) {
  const std::string size = fields.Word("size", "auto");
  if (size == "auto") return;
  const std::pair<std::string, std::string> sides = absl::StrSplit(size, absl::MaxSplits('x', 1));
  int32_t width = 0;
  int32_t height = 0;
  if (!absl::SimpleAtoi(sides.first, &width) || !absl::SimpleAtoi(sides.second, &height))
    fields.Check(Invalid("size ", Quoted(size), ": must be auto or WIDTHxHEIGHT, as in 1024x1024"));
  request.set_width(width);
  request.set_height(height);
}

void ReadImageSettings(FieldReader& fields, v1::GenerateRequest& request) {
  if (!fields.Has("prompt")) fields.Check(Invalid("prompt: is required"));
  ReadMessageFields(
      fields, [](const std::string& name) { return !kOwnNames.contains(name); }, request);
  if (const auto count = fields.Number<int32_t>("n")) request.set_count(*count);
  if (const auto steps = fields.Number<int32_t>("num_inference_steps")) request.set_steps(*steps);
  if (const auto scale = fields.Number<float>("guidance_scale")) request.set_guidance(*scale);
  ReadImageSize(fields, request);
  request.set_format(fields.Choice("output_format", {"png", "jpeg", "webp"}));
  if (const auto quality = fields.Number<int32_t>("output_compression")) {
    fields.Check(CheckRange("output_compression", *quality, 0, 100));
    request.set_quality(std::max(*quality, 1));
  }
  fields.Choice("background", {"auto", "opaque"});
}

// Several images are references. So is a lone one, for a model that takes those, unless a mask or a
// strength says to start from it.
absl::Status FitEdit(const v1::ModelInfo& model, bool has_mask, v1::GenerateRequest& request) {
  const bool takes_references = model.limits().max_references() > 0;
  const bool has_several = !request.references().empty();
  if (!takes_references)
    return has_several ? Invalid("image: more than one, and this model edits just one")
                       : absl::OkStatus();
  if (has_mask || request.has_strength()) {
    if (!has_several && model.has_default_inpaint_strength()) return absl::OkStatus();
    return Invalid(has_mask ? "mask" : "strength",
                   ": does not apply to reference images; leave it out, and say in the prompt what "
                   "is to change");
  }
  if (has_several) return absl::OkStatus();
  request.add_references()->swap(*request.mutable_image());
  request.clear_mask();
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadImagesRequest(HttpBody body, ImagesOptions& options,
                               v1::GenerateRequest& request) {
  if (options.is_edit && !body.is_form())
    return Invalid("an edit must be sent as multipart/form-data, with the file in `image`");
  absl::StatusOr<FormFields> given =
      body.is_form() ? FieldsOfMultipart(body.type, std::move(body.text))
                     : FieldsOfJson(body.text, *v1::GenerateRequest::descriptor());
  if (!given.ok()) return given.status();
  FieldReader fields(*std::move(given));
  ReadImageSettings(fields, request);
  options.is_stream = fields.Choice("stream", {"false", "true"}) == "true";
  options.model = std::string(absl::StripAsciiWhitespace(fields.Text("model").value_or("")));
  // Each of OpenAI's families has its default, which callers of that family count on.
  options.wants_urls = (absl::StartsWithIgnoreCase(options.model, kDallEPrefix)
                            ? fields.Choice("response_format", {"url", "b64_json"})
                            : fields.Choice("response_format", {"b64_json", "url"})) == "url";
  options.partial_images = fields.Number<int32_t>("partial_images").value_or(0);
  fields.Check(CheckRange("partial_images", options.partial_images, 0, kMaxPartialImages));
  for (const char* name : kIgnoredFields) fields.Bytes(name);
  if (!options.is_edit) return fields.Finish();

  // OpenAI's packages send a list as `image[]`, and forms written by hand repeat `image`.
  if (fields.Has("image") == fields.Has("image[]"))
    fields.Check(Invalid("image: give the files either as image or as image[]"));
  std::vector<std::string> images = fields.List(fields.Has("image") ? "image" : "image[]");
  const std::optional<std::string> mask = fields.Bytes("mask");
  options.has_mask = mask.has_value();
  if (absl::Status status = fields.Finish(); !status.ok()) return status;
  if (images.size() > 1) {
    for (std::string& image : images) request.add_references(std::move(image));
    return absl::OkStatus();
  }
  request.set_image(std::move(images[0]));
  absl::StatusOr<std::string> white = WhiteWhereTransparent(mask ? *mask : request.image());
  if (!white.ok()) return Invalid(mask ? "mask: " : "image: ", white.status().message());
  if (mask && white->empty())
    return Invalid("mask: has no transparent part, and so nothing would be painted");
  request.set_mask(*std::move(white));
  return absl::OkStatus();
}

absl::Status CheckModelName(const std::string& name, const v1::ModelInfo& model) {
  if (name.empty() || LooseName(name) == LooseName(model.name()) ||
      absl::StartsWithIgnoreCase(name, kDallEPrefix) ||
      absl::StartsWithIgnoreCase(name, kGptImagePrefix)) {
    return absl::OkStatus();
  }
  return WithParam("model", absl::NotFoundError(absl::StrCat(
                                "model ", Quoted(name), ": this server has only ", model.name())));
}

absl::Status FitToModel(const v1::ModelInfo& model, ImagesOptions& options,
                        v1::GenerateRequest& request) {
  if (absl::Status named = CheckModelName(options.model, model); !named.ok()) return named;
  if (model.task() != v1::TASK_IMAGE) {
    return Invalid(
        "this server's model makes ",
        model.task() == v1::TASK_VIDEO ? "videos: use /api/generate" : "text: use /api/complete",
        " or gRPC, not the Images API");
  }
  if (options.is_edit) {
    if (absl::Status fits = FitEdit(model, options.has_mask, request); !fits.ok()) return fits;
  }
  const auto approximations = ApproximationsOf(request, model);
  options.approximations.assign(approximations.begin(), approximations.end());
  if (!options.is_stream || options.partial_images == 0) return absl::OkStatus();
  // Validation is yet to come, so this holds the two to their limits.
  v1::GenerateRequest taken;
  const int steps = request.has_steps() ? request.steps() : model.defaults().steps();
  taken.set_steps(std::clamp(steps, 0, model.limits().max_steps()));
  if (!request.image().empty()) {
    const float strength =
        request.has_strength() ? request.strength() : DefaultStrength(request, model);
    taken.set_strength(std::fmin(std::fmax(strength, 0.0F), 1.0F));
  }
  request.set_preview_interval(std::max(1, ExpectedSteps(taken) / (options.partial_images + 1)));
  return absl::OkStatus();
}

absl::Status InImagesTerms(const absl::Status& status) {
  static constexpr std::array kOnlyHere = {"background", "response_format", "stream"};
  if (!absl::IsInvalidArgument(status)) return status;
  const std::string message(status.message());
  const std::string word = message.substr(0, message.find_first_of(" :"));
  const std::string field = kOwnNames.contains(word) ? kOwnNames.at(word) : word;
  if (v1::GenerateRequest::descriptor()->FindFieldByName(word) == nullptr &&
      std::ranges::count(kOwnNames, field, &Names::value_type::second) == 0 &&
      std::ranges::count(kOnlyHere, field) == 0) {
    return status;
  }
  return WithParam(field, Invalid(field, message.substr(word.size())));
}

}  // namespace tessera::server
