#include "common/flags/settings.h"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <iostream>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <toml++/toml.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/flags/command_line.h"
#include "common/flags/model_argument.h"
#include "common/flags/suggestions.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

constexpr absl::string_view kVariablePrefix = "TESSERA_";

struct Setting {
  std::vector<std::string> values;  // Of a list, or of a flag that is repeated.
  std::string origin;               // Empty for the command line.

  std::string value() const { return absl::StrJoin(values, ","); }
};
using Settings = std::map<std::string, Setting>;  // By the flag's name, without its dashes.

[[noreturn]] void Refuse(const std::string& origin, const std::string& reason) {
  throw CLI::ValidationError(origin, reason);
}

std::string AsFlagName(absl::string_view key) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(key), {{"_", "-"}});
}

std::string ResolvedAs(const std::string& type, const std::string& value, const fs::path& folder) {
  const size_t start = type == "NAME=MODEL" ? value.find('=') + 1 : 0;
  const fs::path path = folder / value.substr(start);
  const bool is_path = type == "FILE" || type == "DIR" ||
                       (type.ends_with("MODEL") &&
                        (ModelArgument::Exists(path) || std::ranges::count(value, '/') != 1));
  return is_path && start < value.size() ? value.substr(0, start) + path.string() : value;
}

// A variable cannot be repeated, so commas part its models, unless it is one whose path has them.
std::vector<std::string> ModelsOfVariable(const std::string& value) {
  if (ModelArgument::Exists(ModelArgument::Parse(value).location)) return {value};
  std::vector<std::string> models = absl::StrSplit(value, ',', absl::SkipWhitespace());
  for (std::string& model : models) absl::StripAsciiWhitespace(&model);
  return models;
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
  bool Excludes(const std::string& name, const std::string& other) const {
    return std::ranges::count(by_name_.at(name)->get_excludes(), by_name_.at(other)) > 0;
  }
  // A switch that is set to false, which only keeps the lower sources from turning it on.
  bool IsOff(const std::string& name, const std::string& value) const {
    bool on = true;
    return IsSwitch(name) && absl::SimpleAtob(value, &on) && !on;
  }
  bool HearsOff(const std::string& name) const {
    return !by_name_.at(name)->get_default_str().empty();
  }
  // Commas do not part the values of such a flag, since paths have them.
  bool TakesModels(const std::string& name) const { return TypeOf(name) == kModelArgumentType; }
  // As --help shows it, such as FILE.
  std::string TypeOf(const std::string& name) const {
    const std::string with_checks = by_name_.at(name)->get_type_name();
    return with_checks.substr(0, with_checks.find(':'));
  }

  // A path in a configuration file is from that file's folder. A model that is not there may be
  // ORG/NAME.
  std::string Resolved(const std::string& name, const std::string& value,
                       const fs::path& folder) const {
    if (!TakesModels(name)) return ResolvedAs(TypeOf(name), value, folder);
    const ModelArgument model = ModelArgument::Parse(value, folder);
    return (model.name.empty() ? "" : model.name + "=") +
           ResolvedAs("MODEL", model.location, folder);
  }

  std::vector<std::string> Names() const {
    std::vector<std::string> names;
    names.reserve(by_name_.size());
    for (const auto& [name, option] : by_name_) names.push_back(name);
    return names;
  }

 private:
  std::map<std::string, const CLI::Option*> by_name_;
};

std::vector<std::string> TextsOf(const toml::node& node, const std::string& origin,
                                 const std::function<std::string(const std::string&)>& resolve) {
  if (const auto* text = node.as_string()) return {resolve(text->get())};
  if (const auto* number = node.as_integer()) return {absl::StrCat(number->get())};
  if (const auto* number = node.as_floating_point())
    return {absl::StrFormat("%.15g", number->get())};
  if (const auto* truth = node.as_boolean()) return {truth->get() ? "true" : "false"};
  if (!node.is_array()) Refuse(origin, "must be a text, a number, true, false or a list of them");
  std::vector<std::string> items;
  for (const toml::node& item : *node.as_array())
    std::ranges::copy(TextsOf(item, origin, resolve), std::back_inserter(items));
  return items;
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
      const auto as_key = [](const std::string& known) { return known; };
      Refuse(origin,
             "there is no key " + OneLine(given) + SuggestName(name, flags.Names(), as_key));
    }
    const std::vector<std::string> values = TextsOf(node, origin, [&](const std::string& text) {
      return flags.Resolved(name, text, file.parent_path());
    });
    if (!settings.insert({name, {values, origin}}).second) Refuse(origin, name + " is given twice");
  }
  return settings;
}

// Other programs have variables with this prefix too, so only a near miss is taken for a mistake.
Settings FromEnvironment(const Environment& environment, const Flags& flags) {
  Settings settings;
  for (const auto& [variable, value] : environment) {
    if (!absl::StartsWith(variable, kVariablePrefix)) continue;
    const std::string name = AsFlagName(variable.substr(kVariablePrefix.size()));
    if (flags.Has(name)) {
      // An empty one is as if unset, but not where that could turn a guard off.
      if (value.empty() && flags.TypeOf(name) != "FILE") continue;
      const std::string text(absl::StripAsciiWhitespace(value));
      settings[name] = {flags.TakesModels(name) ? ModelsOfVariable(text) : std::vector{text},
                        variable};
      continue;
    }
    std::string near = name;
    for (const std::string& other :
         {name + "-file", std::string(absl::StripSuffix(name, "-file"))}) {
      if (flags.Has(other)) near = other;
    }
    const std::string suggestion = SuggestForSlip(near, flags.Names(), VariableOf);
    if (!suggestion.empty()) Refuse(variable, "there is no such setting" + suggestion);
  }
  return settings;
}

struct Arguments {
  Settings settings;
  std::vector<std::string> words;  // For CLI11, to which a switch that is off would count as given.
  bool print = false;
};

Arguments ReadArguments(const std::vector<std::string>& arguments, const Flags& flags) {
  Arguments read;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    if (word == "--print-config") {
      read.print = true;
      continue;
    }
    read.words.push_back(word);
    if (!word.starts_with("--") || word == "--help" || word == "--version") continue;
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(word.substr(2), absl::MaxSplits('=', 1));
    auto [name, value] = parts;
    if (!flags.Has(name)) {
      std::vector<std::string> known = flags.Names();
      known.insert(known.end(), {"help", "print-config", "version"});
      Refuse("--" + OneLine(name), "there is no such flag" + SuggestFlag(name, known));
    }
    if (flags.IsOff(name, value)) {
      read.words.pop_back();
      if (flags.HearsOff(name)) read.words.push_back("--" + name + "=false");
    }
    if (!flags.IsSwitch(name) && !absl::StrContains(word, '=') && i + 1 < arguments.size()) {
      value = read.words.emplace_back(arguments[++i]);
    }
    std::vector<std::string>& values = read.settings[name].values;
    if (flags.IsSwitch(name)) values.clear();
    values.push_back(value);
  }
  return read;
}

// Adds those of `lower` that `settings` neither has nor excludes.
void MergeBelow(Settings lower, const Flags& flags, Settings& settings) {
  for (const auto& higher : settings) {
    if (flags.IsOff(higher.first, higher.second.value())) continue;
    std::erase_if(lower,
                  [&](const auto& each) { return flags.Excludes(higher.first, each.first); });
  }
  settings.merge(lower);
}

std::vector<std::string> AsArguments(const std::string& name, const Setting& setting,
                                     const Flags& flags) {
  if (flags.TakesModels(name) && !setting.values.empty()) {
    std::vector<std::string> words;
    for (const std::string& value : setting.values) words.insert(words.end(), {"--" + name, value});
    return words;
  }
  if (!flags.IsSwitch(name)) return {"--" + name, setting.value()};
  bool on = false;
  if (!absl::SimpleAtob(setting.value(), &on))
    Refuse(setting.origin, name + " must be true or false");
  if (on) return {"--" + name};
  return flags.HearsOff(name) ? std::vector{"--" + name + "=false"} : std::vector<std::string>();
}

toml::table AsKey(const std::string& name, const Setting& setting, const Flags& flags) {
  if (flags.IsSwitch(name)) return toml::table{{name, !flags.IsOff(name, setting.value())}};
  if (!flags.TakesModels(name) || setting.values.size() == 1)
    return toml::table{{name, AsUtf8(setting.value())}};
  toml::array models;
  for (const std::string& value : setting.values) models.push_back(AsUtf8(value));
  return toml::table{{name, models}};
}

// The flags of `arguments` as a configuration file, with each one's origin in a comment.
void PrintConfig(const std::vector<std::string>& arguments, const Settings& sources,
                 const Flags& flags) {
  for (const auto& [name, setting] : ReadArguments(arguments, flags).settings) {
    if (name == "config") continue;
    const std::string& origin = sources.at(name).origin;
    std::cout << AsKey(name, setting, flags) << "  # "
              << (origin.empty() ? "command line" : OneLine(origin)) << '\n';
  }
}

// `message`, with the origin of each flag that it names and that the command line lacks.
std::string WithOrigins(const std::string& message, const Settings& settings) {
  const std::set<std::string> words = absl::StrSplit(message, absl::ByAnyChar(" :,;"));
  std::string before;
  std::string after;
  for (const auto& [name, setting] : settings) {
    const std::string flag = "--" + name;
    if (setting.origin.empty() || !words.contains(flag)) continue;
    if (message.starts_with(flag + " ") || message.starts_with(flag + ":")) {
      before = setting.origin + ": ";
    } else {
      absl::StrAppend(&after, " (", flag, " is from ", setting.origin, ")");
    }
  }
  return before + message + after;
}

}  // namespace

absl::StatusOr<bool> ParseSettings(CLI::App& app, const std::vector<std::string>& arguments,
                                   const Environment& environment) try {
  app.add_option("--config", "A TOML file of flags, as in max-batch = 8")->type_name("FILE");
  const Flags flags(app);
  app.add_flag("--print-config")
      ->description("Print the flags in force and where each is from, and exit");
  Arguments given = ReadArguments(arguments, flags);
  Settings& settings = given.settings;
  MergeBelow(FromEnvironment(environment, flags), flags, settings);
  if (settings.contains("config")) {
    MergeBelow(FromFile(settings["config"].value(), flags), flags, settings);
  }
  std::vector<std::string> all;
  for (const auto& [name, setting] : settings) {
    if (setting.origin.empty()) continue;
    std::ranges::copy(AsArguments(name, setting, flags), std::back_inserter(all));
  }
  all.insert(all.end(), given.words.begin(), given.words.end());
  if (given.print) {
    PrintConfig(all, settings, flags);
    if (absl::Status status = FlushOutput(); !status.ok()) return status;
    return false;
  }

  absl::StatusOr<bool> proceed = ParseCommandLine(app, all);
  if (!absl::IsInvalidArgument(proceed.status())) return proceed;
  return absl::InvalidArgumentError(WithOrigins(std::string(proceed.status().message()), settings));
} catch (const CLI::ValidationError& error) {
  return absl::InvalidArgumentError(error.what());
}

}  // namespace tessera
