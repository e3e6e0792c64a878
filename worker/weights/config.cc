#include "worker/weights/config.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <type_traits>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <nlohmann/json.hpp>

#include "worker/weights/input_file.h"
#include "worker/weights/model_error.h"

namespace tessera::weights {
namespace {

using Json = nlohmann::json;

constexpr int64_t kMaxSize = 1 << 20;
constexpr int kMaxDepth = 64;  // Quoting a value takes stack for each level.
constexpr size_t kMaxQuotedBytes = 120;

bool IsSize(int64_t value) { return value >= 1 && value <= kMaxSize; }

bool IsInt64(const Json& value) {
  if (value.is_number_unsigned()) return std::in_range<int64_t>(value.get<uint64_t>());
  if (!value.is_number_float()) return value.is_number_integer();
  // Casting a double that is out of range is undefined.
  const auto number = value.get<double>();
  return std::abs(number) < 0x1p63 && number == std::trunc(number);
}

// The library would also turn 1.5 or true into an integer.
template <typename T>
bool Holds(const Json& value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value.is_boolean();
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return IsInt64(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return value.is_number();
  } else if constexpr (std::is_same_v<T, std::string>) {
    return value.is_string();
  } else {
    return value.is_array() &&
           std::all_of(value.begin(), value.end(), Holds<typename T::value_type>);
  }
}

template <typename T>
constexpr const char* kExpected = nullptr;
template <>
constexpr const char* kExpected<bool> = "true or false";
template <>
constexpr const char* kExpected<int64_t> = "a whole number";
template <>
constexpr const char* kExpected<double> = "a number";
template <>
constexpr const char* kExpected<std::string> = "text";
template <>
constexpr const char* kExpected<std::vector<int64_t>> = "a list of whole numbers";
template <>
constexpr const char* kExpected<std::vector<double>> = "a list of numbers";
template <>
constexpr const char* kExpected<std::vector<std::string>> = "a list of texts";

}  // namespace

Config Config::Read(const std::filesystem::path& file) {
  // diffusers saves DPM-Solver's configuration with Python's spelling of a number that JSON lacks.
  return Parse(file, absl::StrReplaceAll(ReadWhole(file),
                                         {{R"(_clipped": -Infinity)", R"(_clipped": null)"},
                                          {R"(_clipped":-Infinity)", R"(_clipped":null)"}}));
}

Config Config::Parse(const std::filesystem::path& file, std::string_view json_text) {
  std::shared_ptr<const Json> json;
  const auto limit_depth = [&](int depth, Json::parse_event_t, const Json&) {
    if (depth <= kMaxDepth) return true;
    throw ModelError(file, absl::StrCat("is nested more than ", kMaxDepth, " levels deep"));
  };
  try {
    json = std::make_shared<const Json>(Json::parse(json_text, limit_depth));
  } catch (const Json::exception& error) {
    throw ModelError(file, absl::StrCat("is not valid JSON in UTF-8: ", error.what()));
  }
  if (!json->is_object()) throw ModelError(file, "must hold a JSON object");
  return {file, json};
}

bool Config::Has(const std::string& key) const {
  const auto entry = json_->find(key);
  return entry != json_->end() && !entry->is_null();
}

Config Config::With(const std::string& key, const std::string& json_text) const {
  const auto copy = std::make_shared<Json>(*json_);
  (*copy)[key] = Json::parse(json_text);
  return {file_, copy};
}

bool Config::IsNull(const std::string& key) const { return json_->contains(key) && !Has(key); }

bool Config::IsObject(const std::string& key) const { return Has(key) && At(key).is_object(); }

const Json& Config::At(const std::string& key) const {
  if (!Has(key)) throw ModelError(file_, key + " is missing");
  return json_->at(key);
}

std::vector<std::string> Config::Keys() const {
  std::vector<std::string> keys;
  for (const auto& item : json_->items()) keys.push_back(item.key());
  return keys;
}

std::string Config::Fingerprint(std::initializer_list<std::string_view> ignored) const {
  std::map<std::string, std::string> values;
  for (const auto& item : json_->items()) {
    const std::string& key = item.key();
    if (!key.starts_with('_') && std::ranges::count(ignored, key) == 0)
      values[key] = item.value().dump();
  }
  return Json(values).dump();
}

Config Config::Child(const std::string& key) const {
  if (!At(key).is_object()) Refuse(key, "must be an object");
  return {file_, {json_, &At(key)}};
}

std::vector<Config> Config::Children(const std::string& key) const {
  std::vector<Config> children;
  if (!Has(key)) return children;
  for (const Json& child : At(key)) {
    if (!child.is_object()) Refuse(key, "must be a list of objects");
    children.push_back({file_, {json_, &child}});
  }
  return children;
}

std::vector<std::pair<std::string, double>> Config::ScoredWords(const std::string& key) const {
  try {
    return At(key).get<std::vector<std::pair<std::string, double>>>();
  } catch (const nlohmann::json::exception&) {
    Refuse(key, "must list pairs of a text and a number");
  }
}

std::vector<std::vector<std::string>> Config::WordLists(const std::string& key) const {
  using Words = std::vector<std::string>;
  if (!At(key).is_array()) Refuse(key, "must be a list");
  std::vector<Words> lists;
  for (const Json& item : At(key)) {
    if (item.is_string()) {
      lists.push_back(absl::StrSplit(item.get_ref<const std::string&>(), ' '));
    } else if (Holds<Words>(item)) {
      lists.push_back(item.get<Words>());
    } else {
      Refuse(key, "must list texts or lists of texts");
    }
  }
  return lists;
}

template <typename T>
T Config::Get(const std::string& key) const {
  if (!Holds<T>(At(key))) Refuse(key, absl::StrCat("must be ", kExpected<T>));
  return At(key).get<T>();
}

template bool Config::Get(const std::string&) const;
template int64_t Config::Get(const std::string&) const;
template double Config::Get(const std::string&) const;
template std::string Config::Get(const std::string&) const;
template std::vector<double> Config::Get(const std::string&) const;
template std::vector<int64_t> Config::Get(const std::string&) const;
template std::vector<std::string> Config::Get(const std::string&) const;

int64_t Config::Size(const std::string& key, int64_t fallback) const {
  const auto size = Get<int64_t>(key, fallback);
  if (!IsSize(size)) Refuse(key, absl::StrCat("must be from 1 to ", kMaxSize));
  return size;
}

std::vector<int64_t> Config::Sizes(const std::string& key, size_t count, int64_t fallback) const {
  std::vector<int64_t> sizes;
  if (Has(key) && At(key).is_array()) {
    sizes = Get<std::vector<int64_t>>(key);
  } else {
    sizes.assign(count, Size(key, fallback));
  }
  if (sizes.size() != count || !std::all_of(sizes.begin(), sizes.end(), IsSize)) {
    Refuse(key, absl::StrCat("must list ", count, " numbers from 1 to ", kMaxSize));
  }
  return sizes;
}

std::vector<std::vector<int64_t>> Config::NestedSizes(const std::string& key,
                                                      const std::vector<int64_t>& layers,
                                                      int64_t fallback) const {
  const bool is_list = Has(key) && At(key).is_array();
  if (is_list && At(key).size() != layers.size())
    Refuse(key, absl::StrCat("must list ", layers.size(), " blocks"));
  std::vector<std::vector<int64_t>> sizes;
  for (size_t block = 0; block < layers.size(); ++block) {
    const Config own = is_list ? With(key, At(key)[block].dump()) : *this;
    const bool is_none = own.Has(key) && own.At(key) == 0;
    sizes.push_back(is_none ? std::vector<int64_t>(layers[block])
                            : own.Sizes(key, layers[block], fallback));
  }
  return sizes;
}

std::string Config::Choice(const std::string& key,
                           const std::vector<std::string>& implemented) const {
  std::string value = Get(key, implemented.front());
  if (std::find(implemented.begin(), implemented.end(), value) == implemented.end()) {
    Refuse(key, absl::StrCat("is not implemented (only ", absl::StrJoin(implemented, ", "), ")"));
  }
  return value;
}

void Config::RequireIfPresent(
    std::initializer_list<std::pair<const char*, const char*>> values) const {
  for (const auto& [key, implemented] : values) {
    if (Has(key) && At(key) != Json::parse(implemented)) {
      Refuse(key, absl::StrCat("is not implemented (only ", implemented, ")"));
    }
  }
}

void Config::Refuse(const std::string& key, const std::string& reason) const {
  std::string value = "(default)";
  if (Has(key)) value = At(key).dump(/*indent=*/-1, ' ', /*ensure_ascii=*/true);
  if (value.size() > kMaxQuotedBytes) value = value.substr(0, kMaxQuotedBytes) + "...";
  throw ModelError(file_, absl::StrCat(key, " = ", value, " ", reason));
}

}  // namespace tessera::weights
