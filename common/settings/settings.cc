#include "common/settings/settings.h"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <numeric>
#include <tuple>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <toml++/toml.h>

#include "common/command_line.h"
#include "common/files.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

constexpr absl::string_view kVariablePrefix = "TESSERA_";

struct Setting {
  std::string value;
  std::string origin;  // For errors.
};
using Settings = std::map<std::string, Setting>;  // By the flag's name, without its dashes.

[[noreturn]] void Refuse(const std::string& origin, const std::string& reason) {
  throw CLI::ValidationError(origin, reason);
}

std::string AsFlagName(absl::string_view key) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(key), {{"_", "-"}});
}

size_t EditDistance(const std::string& a, const std::string& b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = std::exchange(diagonal, row[j]) + (letter == b[j - 1] ? 0 : 1);
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

class Flags {
 public:
  explicit Flags(const CLI::App& app) {
    for (const CLI::Option* option : app.get_options()) by_name_[option->get_lnames()[0]] = option;
    by_name_.erase("help");
  }

  bool Has(const std::string& name) const { return by_name_.contains(name); }
  bool IsSwitch(const std::string& name) const {
    return by_name_.at(name)->get_expected_min() == 0;
  }
  // As --help shows it, such as FILE.
  std::string TypeOf(const std::string& name) const {
    const std::string with_checks = by_name_.at(name)->get_type_name();
    return with_checks.substr(0, with_checks.find(':'));
  }

  // A path in a configuration file is from that file's folder. A model that is not there may be
  // ORG/NAME.
  std::string Resolved(const std::string& name, const std::string& value,
                       const fs::path& folder) const {
    const std::string type = TypeOf(name);
    const size_t start = type == "NAME=MODEL" ? value.find('=') + 1 : 0;
    const fs::path path = folder / value.substr(start);
    const bool is_path =
        type == "FILE" || type == "DIR" ||
        (type.ends_with("MODEL") && (fs::exists(path) || std::ranges::count(value, '/') != 1));
    return is_path && start < value.size() ? value.substr(0, start) + path.string() : value;
  }

  // A name that holds the other, as max-batch-size does max-batch, counts as close to it.
  std::string Nearest(const std::string& name) const {
    const auto distance = [&](const auto& entry) {
      const std::string& known = entry.first;
      const size_t edits = EditDistance(name.substr(0, 64), known);
      const bool holds = absl::StrContains(name, known) || absl::StrContains(known, name);
      return std::pair(holds ? std::min<size_t>(edits, 2) : edits, edits);
    };
    return std::ranges::min_element(by_name_, {}, distance)->first;
  }

 private:
  std::map<std::string, const CLI::Option*> by_name_;
};

std::string TextOf(const toml::node& node, const std::string& origin,
                   const std::function<std::string(const std::string&)>& resolve) {
  if (const auto* text = node.as_string()) return resolve(text->get());
  if (const auto* number = node.as_integer()) return absl::StrCat(number->get());
  if (const auto* number = node.as_floating_point()) return absl::StrFormat("%.15g", number->get());
  if (const auto* truth = node.as_boolean()) return truth->get() ? "true" : "false";
  if (!node.is_array()) Refuse(origin, "must be a text, a number, true, false or a list of them");
  std::vector<std::string> items;
  for (const toml::node& item : *node.as_array()) items.push_back(TextOf(item, origin, resolve));
  return absl::StrJoin(items, ",");
}

Settings FromFile(const fs::path& file, const Flags& flags) {
  const auto place = [&](const toml::source_region& where) {
    return absl::StrCat(file.string(), ", line ", where.begin.line);
  };
  toml::table table;
  try {
    table = toml::parse(ValueOrThrow(ReadText(file), "--config"));
  } catch (const toml::parse_error& error) {
    Refuse(place(error.source()),
           absl::StrCat("is not TOML, which has lines like `dtype = \"fp16\"`: ",
                        std::string(error.description())));
  }
  Settings settings;
  for (const auto& [key, node] : table) {
    const std::string given(key.str());
    const std::string name = AsFlagName(given);
    const std::string origin = place(key.source());
    if (node.is_table()) Refuse(origin, "[" + given + "]: keys stand by themselves, in no table");
    if (name == "config") Refuse(origin, "one file cannot name another");
    if (!flags.Has(name)) {
      Refuse(origin, "there is no key " + given + "; did you mean " + flags.Nearest(name) + "?");
    }
    const std::string value = TextOf(node, origin, [&](const std::string& text) {
      return flags.Resolved(name, text, file.parent_path());
    });
    if (!settings.insert({name, {value, origin}}).second) Refuse(origin, name + " is given twice");
  }
  return settings;
}

// Other programs have variables with this prefix too, so only a near miss is taken for a mistake.
Settings FromEnvironment(const Environment& environment, const Flags& flags) {
  constexpr size_t kMostTypos = 2;
  Settings settings;
  for (const auto& [variable, value] : environment) {
    if (!absl::StartsWith(variable, kVariablePrefix)) continue;
    const std::string name = AsFlagName(variable.substr(kVariablePrefix.size()));
    std::string nearest = flags.Nearest(name);
    bool is_near = EditDistance(name, nearest) <= std::min(kMostTypos, name.size() / 4);
    for (const std::string& other :
         {name + "-file", std::string(absl::StripSuffix(name, "-file"))}) {
      if (flags.Has(other)) std::tie(nearest, is_near) = std::pair(other, true);
    }
    if (flags.Has(name)) {
      // An empty one is as if unset, but not where that could turn a guard off.
      if (value.empty() && flags.TypeOf(name) != "FILE") continue;
      settings[name] = {std::string(absl::StripAsciiWhitespace(value)), variable};
    } else if (is_near) {
      Refuse(variable,
             absl::StrCat("there is no such setting; did you mean ", kVariablePrefix,
                          absl::AsciiStrToUpper(absl::StrReplaceAll(nearest, {{"-", "_"}})), "?"));
    }
  }
  return settings;
}

// With no origin.
Settings FromArguments(const std::vector<std::string>& arguments, const Flags& flags) {
  Settings settings;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i].starts_with("--") || arguments[i] == "--help" ||
        arguments[i] == "--version") {
      continue;
    }
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(arguments[i].substr(2), absl::MaxSplits('=', 1));
    auto [name, value] = parts;
    if (!flags.Has(name)) {
      Refuse("--" + name, "there is no such flag; did you mean --" + flags.Nearest(name) + "?");
    }
    if (!flags.IsSwitch(name) && value.empty() && i + 1 < arguments.size()) value = arguments[++i];
    settings[name] = {value};
  }
  return settings;
}

std::vector<std::string> AsArguments(const std::string& name, const Setting& setting,
                                     const Flags& flags) {
  if (!flags.IsSwitch(name)) return {"--" + name, setting.value};
  bool on = false;
  if (!absl::SimpleAtob(setting.value, &on))
    Refuse(setting.origin, name + " must be true or false");
  return on ? std::vector{"--" + name} : std::vector<std::string>();
}

}  // namespace

absl::StatusOr<bool> ParseSettings(CLI::App& app, const std::vector<std::string>& arguments,
                                   const Environment& environment) {
  app.add_option("--config", "A TOML file of flags, as in max-batch = 8")->type_name("FILE");
  const Flags flags(app);
  Settings settings;
  std::vector<std::string> all;
  try {
    // Of two settings with one name, merge keeps the earlier.
    settings = FromArguments(arguments, flags);
    settings.merge(FromEnvironment(environment, flags));
    if (settings.contains("config")) settings.merge(FromFile(settings["config"].value, flags));
    std::erase_if(settings, [](const auto& entry) { return entry.second.origin.empty(); });
    for (const auto& [name, setting] : settings) {
      std::ranges::copy(AsArguments(name, setting, flags), std::back_inserter(all));
    }
  } catch (const CLI::ValidationError& error) {
    return absl::InvalidArgumentError(error.what());
  }
  all.insert(all.end(), arguments.begin(), arguments.end());

  absl::StatusOr<bool> proceed = ParseCommandLine(app, all);
  const absl::string_view message = proceed.status().message();
  for (const auto& [name, setting] : settings) {
    if (absl::StartsWith(message, "--" + name + " ") ||
        absl::StartsWith(message, "--" + name + ":")) {
      return absl::InvalidArgumentError(absl::StrCat(setting.origin, ": ", message));
    }
  }
  return proceed;
}

}  // namespace tessera
