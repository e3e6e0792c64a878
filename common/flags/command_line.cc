#include "common/flags/command_line.h"

#include "common/base/text.h"
#include "common/flags/suggestions.h"

namespace tessera {
namespace {

// Turns each `--flag=` into `--flag ""`.
void SplitEmptyValues(const CLI::App& app, std::vector<std::string>& arguments) {
  const std::vector<const CLI::App*> named = app.get_subcommands(
      [&](const CLI::App* each) { return !arguments.empty() && each->check_name(arguments[0]); });
  const CLI::App& command = named.empty() ? app : *named[0];
  for (auto word = arguments.begin(); word != arguments.end(); ++word) {
    if (!word->starts_with("--")) continue;
    const bool is_empty = word->back() == '=';
    const CLI::Option* flag =
        command.get_option_no_throw(word->substr(0, word->size() - (is_empty ? 1 : 0)));
    if (flag == nullptr || flag->get_expected_min() == 0) continue;
    if (is_empty) word->pop_back();
    word = is_empty ? arguments.insert(word + 1, "") : word + 1;  // Its value.
    if (word == arguments.end()) break;
  }
}

// Those that --help shows, without their dashes.
std::vector<std::string> FlagNamesOf(const CLI::App& command) {
  std::vector<std::string> names;
  for (const CLI::Option* flag : command.get_options()) {
    if (flag->get_group().empty()) continue;
    names.insert(names.end(), flag->get_lnames().begin(), flag->get_lnames().end());
  }
  return names;
}

// After a parse that failed. Empty unless it left over a flag, or a word for a subcommand.
std::string ExplainUnknownWord(const CLI::App& app) {
  const std::vector<std::string> left = app.remaining(/*recurse=*/true);
  if (left.empty() || PlainName(left[0]).empty()) return "";
  const std::string word = OneLine(left[0].substr(0, left[0].find('=')));
  const bool is_flag = word.starts_with('-') || word.starts_with("–") || word.starts_with("—");
  const std::vector<const CLI::App*> commands = app.get_subcommands(nullptr);
  if (commands.empty() || app.remaining().empty()) {
    const CLI::App& command = commands.empty() ? app : *app.get_subcommands().front();
    return is_flag ? word + ": there is no such flag" + SuggestFlag(word, FlagNamesOf(command))
                   : "";
  }

  std::vector<std::string> names;
  for (const CLI::App* command : commands) {
    if (is_flag && command->get_option_no_throw(word) != nullptr) {
      return absl::StrCat(word, ": must come after a subcommand, such as ", command->get_name());
    }
    names.push_back(command->get_name());
  }
  if (is_flag) return word + ": there is no such flag" + SuggestFlag(word, FlagNamesOf(app));
  return word + ": there is no such subcommand" +
         SuggestName(word, names, [](const std::string& name) { return name; });
}

}  // namespace

absl::StatusOr<bool> ParseCommandLine(CLI::App& app, std::vector<std::string> arguments) {
  app.set_version_flag("--version", TESSERA_VERSION);
  SplitEmptyValues(app, arguments);
  std::reverse(arguments.begin(), arguments.end());  // As CLI11 wants them.
  try {
    app.parse(arguments);
    return true;
  } catch (const CLI::Success& request) {
    app.exit(request);
    if (absl::Status status = FlushOutput(); !status.ok()) return status;
    return false;
  } catch (const CLI::ParseError& error) {
    const std::string unknown = ExplainUnknownWord(app);
    return absl::InvalidArgumentError(unknown.empty() ? error.what() : unknown);
  }
}

}  // namespace tessera
