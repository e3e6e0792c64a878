#include "client/cli/name_lists.h"

#include <algorithm>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "client/cli/terminal_text.h"

namespace tessera::cli {
namespace {

std::string FewLinesOf(const std::vector<std::string>& names) {
  constexpr size_t kLineBytes = 80;
  constexpr size_t kMostLines = 5;
  std::vector<std::string> lines;
  size_t shown = 0;
  for (; shown < names.size(); ++shown) {
    const std::string item = ShownName(names[shown]) + (shown + 1 < names.size() ? "," : "");
    if (lines.empty() || lines.back().size() + item.size() >= kLineBytes) {
      if (lines.size() == kMostLines) break;
      lines.emplace_back(" ");
    }
    absl::StrAppend(&lines.back(), " ", item);
  }
  if (shown < names.size()) {
    lines.push_back(absl::StrCat("  and ", names.size() - shown, " more, which --all lists"));
  }
  return absl::StrJoin(lines, "\n") + "\n";
}

std::string CountedHeading(const std::string& heading, size_t count) {
  return absl::StrCat(heading, " (", count, ")\n");
}

}  // namespace

std::string NameList(const std::string& heading, const std::vector<std::string>& names, bool all) {
  std::string text = CountedHeading(heading, names.size());
  if (!all && !names.empty()) return text + FewLinesOf(names);
  for (const std::string& name : names) absl::StrAppend(&text, "  ", ShownName(name), "\n");
  return text;
}

std::string SamplerList(const std::vector<std::string>& names, bool all) {
  std::vector<std::string> bases = names;
  std::vector<std::string> spacings;
  for (const char* spacing : {"-karras", "-exponential", "-beta", "-trailing"}) {
    const auto has_it = [&](const std::string& name) {
      return name.ends_with(spacing) &&
             std::ranges::count(names, std::string(absl::StripSuffix(name, spacing))) > 0;
    };
    if (std::erase_if(bases, has_it) > 0) spacings.emplace_back(spacing);
  }
  if (all || spacings.empty()) return NameList("samplers", names, all);
  return absl::StrCat(CountedHeading("samplers", names.size()), FewLinesOf(bases),
                      "  and some with ", absl::StrJoin(spacings, ", "), ", which --all lists\n");
}

}  // namespace tessera::cli
