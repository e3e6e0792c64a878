#include "client/cli/line_settings.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

#include <absl/strings/str_replace.h>
#include <nlohmann/json.hpp>

#include "client/cli/request_flags.h"
#include "common/base/digest.h"
#include "common/base/limits.h"
#include "common/base/text.h"
#include "common/flags/layout_flags.h"
#include "common/flags/suggestions.h"

namespace tessera::cli {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using LineJson = nlohmann::json;
using Fields = std::vector<const FieldDescriptor*>;

const std::map<std::string, std::string> kFieldsOfTheWholeList = {
    {"format", "the extension of --out chooses it"},
    {"metadata", "--no-metadata turns it off"},
    {"out", "--out names the files"},
    {"preview_interval", "a list has no previews"}};

std::string Excerpt(const std::string& text) {
  constexpr size_t kLongest = 60;
  return OneLine(text.substr(0, kLongest)) + (text.size() > kLongest ? "..." : "");
}

// In this file `place` is the way to a value, such as "controls[1].scale".
[[noreturn]] void RefuseValue(const std::string& place, const LineJson& value,
                              const std::string& reason) {
  // Printing a list would recurse as deep as it is.
  throw CLI::ValidationError(value.is_structured() ? place : place + " " + Excerpt(value.dump()),
                             reason);
}

std::string TextIn(const std::string& place, const LineJson& value) {
  if (!value.is_string()) RefuseValue(place, value, "must be a text in double quotes");
  return value.get<std::string>();
}

// Tables are exported with "20" or 20.0 for 20.
template <typename Number>
Number NumberIn(const std::string& place, const LineJson& value) {
  constexpr double kLargestExact = 0x1p53;
  if (value.is_structured()) RefuseValue(place, value, "must be one number");
  std::string text = value.is_string() ? value.get<std::string>() : value.dump();
  if (std::is_integral_v<Number> && value.is_number_float()) {
    const auto real = value.get<double>();
    if (real == std::floor(real) && std::abs(real) < kLargestExact) {
      text = absl::StrCat(static_cast<int64_t>(real));
    }
  }
  return ReadNumber(place, Excerpt(text), std::numeric_limits<Number>::lowest(),
                    std::numeric_limits<Number>::max());
}

const FieldDescriptor* FieldNamed(const std::string& within, const std::string& key,
                                  const Message& message) {
  const google::protobuf::Descriptor* type = message.GetDescriptor();
  const FieldDescriptor* field = type->FindFieldByName(key);
  if (field == nullptr) field = type->FindFieldByCamelcaseName(key);
  std::vector<std::string> known;
  if (within.empty()) {
    const auto shared = kFieldsOfTheWholeList.find(field != nullptr ? field->name() : key);
    if (shared != kFieldsOfTheWholeList.end()) {
      throw CLI::ValidationError(key, "is not for a line: " + shared->second);
    }
    if (field == nullptr) known = {"size", "hires-size"};
  }
  if (field != nullptr) return field;
  for (int i = 0; i < type->field_count(); ++i) known.push_back(PlainName(type->field(i)->name()));
  const auto spell = [](const std::string& name) {
    return absl::StrReplaceAll(name, {{"-", "_"}});
  };
  throw CLI::ValidationError(within + Excerpt(key),
                             "there is no such field" + SuggestName(key, known, spell));
}

void ReadSingle(const std::string& place, const LineJson& value, const FieldDescriptor* field,
                Message& message) {
  const google::protobuf::Reflection& setter = *message.GetReflection();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return setter.SetInt32(&message, field, NumberIn<int32_t>(place, value));
    case FieldDescriptor::CPPTYPE_UINT64:
      return setter.SetUInt64(&message, field, NumberIn<uint64_t>(place, value));
    case FieldDescriptor::CPPTYPE_FLOAT:
      return setter.SetFloat(&message, field, NumberIn<float>(place, value));
    case FieldDescriptor::CPPTYPE_BOOL:
      if (!value.is_boolean()) RefuseValue(place, value, "must be true or false");
      return setter.SetBool(&message, field, value.get<bool>());
    case FieldDescriptor::CPPTYPE_ENUM: {
      const auto found = kPriorityNames.find(TextIn(place, value));
      if (found == kPriorityNames.end()) RefuseValue(place, value, "must be low, normal or high");
      return setter.SetEnumValue(&message, field, found->second);
    }
    default:
      return setter.SetString(&message, field, TextIn(place, value));
  }
}

// A Lora or a Control.
template <typename Adapter>
void ReadAdapter(const std::string& place, const LineJson& object, Adapter& adapter) {
  for (const auto& [key, value] : object.items()) {
    const FieldDescriptor* field = FieldNamed(place + ".", key, adapter);
    if (!value.is_null()) ReadSingle(absl::StrCat(place, ".", key), value, field, adapter);
  }
  if (adapter.name().empty()) throw CLI::ValidationError(place, "must have a name");
}

void ReadItem(const std::string& place, const LineJson& item, int field,
              v1::GenerateRequest& request) {
  if (field == v1::GenerateRequest::kReferencesFieldNumber) {
    request.add_references(TextIn(place, item));
  } else if (field == v1::GenerateRequest::kControlsFieldNumber) {
    if (!item.is_object()) {
      RefuseValue(place, item, R"(must be like {"name": "canny", "image": "edges.png"})");
    }
    ReadAdapter(place, item, *request.add_controls());
  } else if (item.is_string()) {
    const auto text = item.get<std::string>();
    *request.add_loras() = ReadLora(place + " " + Excerpt(text), text);
  } else if (!item.is_object()) {
    RefuseValue(place, item, R"(must be like "ink:0.8" or {"name": "ink", "scale": 0.8})");
  } else if (item.contains("name") || place != "loras") {
    ReadAdapter(place, item, *request.add_loras());
  } else {
    for (const auto& [name, scale] : item.items()) {
      v1::Lora& lora = *request.add_loras();
      lora.set_name(name);
      lora.set_scale(NumberIn<float>("loras." + Excerpt(name), scale));
    }
  }
}

// Returns the fields that it has set.
Fields ReadMember(const std::string& key, const LineJson& value, v1::GenerateRequest& request) {
  if (key == "size" || key == "hires_size") {
    if (value.is_null()) return {};
    if (!value.is_string()) RefuseValue(key, value, R"(must be like "1024x768")");
    const Extent size = ReadSize(key, Excerpt(value.get<std::string>()));
    const std::string prefix = key == "size" ? "" : "hires_";
    Fields sides = {FieldNamed("", prefix + "width", request),
                    FieldNamed("", prefix + "height", request)};
    ReadSingle(key, size.width, sides[0], request);
    ReadSingle(key, size.height, sides[1], request);
    return sides;
  }
  const FieldDescriptor* field = FieldNamed("", key, request);
  if (value.is_null()) return {};
  if (!field->is_repeated()) {
    ReadSingle(key, value, field, request);
  } else if (!value.is_array()) {
    ReadItem(key, value, field->number(), request);
  } else {
    for (size_t i = 0; i < value.size(); ++i) {
      ReadItem(absl::StrCat(key, "[", i, "]"), value[i], field->number(), request);
    }
  }
  return {field};
}

LineJson ParseObject(std::string_view line) {
  constexpr const char* kForm = R"(each line is one object, as in {"prompt": "sea", "steps": 20})";
  if (line == "[" || line.starts_with("[{")) {
    throw CLI::ValidationError(
        "starts an array; `jq -c '.[]'` makes a line of each of its objects");
  }
  try {
    LineJson object = LineJson::parse(line);
    if (object.is_object()) return object;
  } catch (const LineJson::parse_error& error) {
    const size_t start = std::min(error.byte - 1, line.size());
    const std::string rest = Excerpt(std::string(line.substr(start)));
    throw CLI::ValidationError(absl::StrCat(
        "is not JSON ", rest.empty() ? "at its end" : "at `" + rest + "`", "; ", kForm));
  } catch (const LineJson::out_of_range&) {
    throw CLI::ValidationError("holds a number that is too large");
  }
  throw CLI::ValidationError(absl::StrCat("is not an object; ", kForm));
}

// Each with its place.
std::vector<std::pair<std::string, std::string*>> ImagesOf(v1::GenerateRequest& request) {
  std::vector<std::pair<std::string, std::string*>> images;
  if (!request.image().empty()) images.emplace_back("image", request.mutable_image());
  if (!request.mask().empty()) images.emplace_back("mask", request.mutable_mask());
  for (int i = 0; i < request.references_size(); ++i) {
    images.emplace_back(absl::StrCat("references[", i, "]"), request.mutable_references(i));
  }
  for (int i = 0; i < request.controls_size(); ++i) {
    images.emplace_back(absl::StrCat("controls[", i, "].image"),
                        request.mutable_controls(i)->mutable_image());
  }
  return images;
}

}  // namespace

absl::StatusOr<LineSettings> LineSettings::Parse(std::string_view line, Images& images) try {
  LineSettings self;
  const LineJson object = ParseObject(line);
  for (const auto& [key, value] : object.items()) {
    for (const FieldDescriptor* field : ReadMember(key, value, self.values_)) {
      if (std::ranges::count(self.given_, field) > 0) {
        throw CLI::ValidationError(field->name(), "is given twice");
      }
      self.given_.push_back(field);
    }
  }
  if (!object.contains("prompt") || object.at("prompt").is_null()) {
    throw CLI::ValidationError(R"(has no "prompt")");
  }

  for (const auto& [place, path] : ImagesOf(self.values_)) {
    if (path->empty()) throw CLI::ValidationError(place, "must name a file");
    *path = images.folder / *path;
    if (!images.digests.contains(*path)) {
      images.digests.emplace(*path, ShortDigest(ReadUpload(place, *path)));
    }
  }
  v1::GenerateRequest settings = self.values_;
  for (const auto& [place, path] : ImagesOf(settings)) *path = images.digests.at(*path);
  settings.clear_prompt();
  settings.clear_seed();
  settings.clear_priority();
  settings.clear_model();
  std::ranges::sort(self.given_, {}, &FieldDescriptor::number);
  std::string names;
  for (const FieldDescriptor* field : self.given_) {
    const std::string& name = field->name();
    if (name != "prompt" && name != "seed" && name != "priority" && name != "model")
      absl::StrAppend(&names, name, " ");
  }
  if (!names.empty()) self.digest_ = ShortDigest(names + settings.SerializeAsString());
  return self;
} catch (const CLI::ValidationError& error) {
  return absl::InvalidArgumentError(error.what());
}

const std::string& LineSettings::ModelOr(const std::string& of_flag) const {
  const int model = v1::GenerateRequest::kModelFieldNumber;
  return std::ranges::count(given_, model, &FieldDescriptor::number) > 0 ? values_.model()
                                                                         : of_flag;
}

absl::Status LineSettings::ApplyTo(v1::GenerateRequest& request) const try {
  v1::GenerateRequest own = values_;
  int64_t bytes = 0;
  for (const auto& [place, file] : ImagesOf(own)) {
    *file = ReadUpload(place, *file);
    bytes += std::ssize(*file);
    if (bytes <= kMaxRequestBytes) continue;
    return absl::InvalidArgumentError(absl::StrCat(place, ": the line's images pass the limit of ",
                                                   kMaxRequestBytes >> 20, " MiB together"));
  }
  for (const FieldDescriptor* field : given_) request.GetReflection()->ClearField(&request, field);
  // These are ways to say one thing.
  if (own.has_hires_scale() || own.has_hires_width() || own.has_hires_height()) {
    request.clear_hires_scale();
    request.clear_hires_width();
    request.clear_hires_height();
  }
  request.MergeFrom(own);
  return absl::OkStatus();
} catch (const CLI::ValidationError& error) {
  return absl::InvalidArgumentError(error.what());
}

}  // namespace tessera::cli
