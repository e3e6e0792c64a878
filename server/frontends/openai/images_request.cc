#include "server/frontends/openai/images_request.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <utility>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "common/job/job_spec.h"
#include "common/net/server/http_errors.h"
#include "server/frontends/http/field_reader.h"
#include "server/frontends/http/message_fields.h"
#include "server/frontends/http/multipart.h"
#include "server/frontends/openai/images_edit.h"
#include "server/frontends/openai/models.h"
#include "server/requests/checks.h"

namespace tessera::server {
namespace {

constexpr int kMaxPartialImages = 3;

// The fields of a GenerateRequest that this API has in its own way, with their names here. All the
// others are extra fields, under their own names.
using Names = std::map<std::string, std::string>;
const Names kOwnNames = {{"count", "n"},
                         {"format", "output_format"},
                         {"guidance", "guidance_scale"},
                         {"height", "size"},
                         {"image", "image"},
                         {"mask", "mask"},
                         {"model", "model"},
                         {"preview_interval", "partial_images"},
                         {"quality", "output_compression"},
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
  ReadMessageFields(fields, IsExtraImagesField, request);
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

}  // namespace

bool IsExtraImagesField(const std::string& name) { return !kOwnNames.contains(name); }

absl::Status ReadImagesRequest(HttpBody body, ImagesOptions& options,
                               v1::GenerateRequest& request) {
  if (options.is_edit && !body.is_form())
    return Invalid("an edit must be sent as multipart/form-data, with the file in `image`");
  absl::StatusOr<FormFields> given =
      body.is_form() ? FieldsOfMultipart(body.type, std::move(body.text))
                     : FieldsOfJson(body.text, *v1::GenerateRequest::descriptor());
  if (!given.ok()) return given.status();
  FieldReader fields(*std::move(given));
  const bool has_prompt = fields.Has("prompt");
  ReadImageSettings(fields, request);
  options.is_stream = fields.Choice("stream", {"false", "true"}) == "true";
  request.set_model(fields.Text("model").value_or(""));
  // Each of OpenAI's families has its default, which callers of that family count on.
  options.wants_urls = (NamesDallE(request.model())
                            ? fields.Choice("response_format", {"url", "b64_json"})
                            : fields.Choice("response_format", {"b64_json", "url"})) == "url";
  options.partial_images = fields.Number<int32_t>("partial_images").value_or(0);
  fields.Check(CheckRange("partial_images", options.partial_images, 0, kMaxPartialImages));
  for (const char* name : kIgnoredImagesFields) fields.Bytes(name);
  if (!options.is_edit && (fields.Has("image") || fields.Has("image[]") || fields.Has("mask")))
    fields.Check(Invalid("image: to start from one, send it to /v1/images/edits"));
  // Last, so that a mistyped prompt gets its suggestion.
  absl::Status status = options.is_edit ? ReadEditFiles(fields, options, request) : fields.Finish();
  if (!has_prompt) status.Update(Invalid("prompt: is required"));
  return status;
}

absl::Status FitToModel(const v1::ModelInfo& model, ImagesOptions& options,
                        v1::GenerateRequest& request) {
  request.set_model(model.name());
  if (absl::Status task = CheckMakesImages(model.name(), model.task()); !task.ok()) return task;
  if (options.is_edit) {
    if (absl::Status fits = FitEdit(model, options, request); !fits.ok()) return fits;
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
  // They may be an edit's images, or the field of that name.
  if (word == "references") return WithParam("image", status);
  const std::string field = kOwnNames.contains(word) ? kOwnNames.at(word) : word;
  if (v1::GenerateRequest::descriptor()->FindFieldByName(word) == nullptr &&
      std::ranges::count(kOwnNames, field, &Names::value_type::second) == 0 &&
      std::ranges::count(kOnlyHere, field) == 0) {
    return status;
  }
  return WithParam(field, Invalid(field, message.substr(word.size())));
}

}  // namespace tessera::server
