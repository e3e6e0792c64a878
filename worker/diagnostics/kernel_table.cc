#include "worker/diagnostics/kernel_table.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

namespace tessera::diagnostics {
namespace {

std::string Demangled(const std::string& name) {
  // Any other name might be read as a type's.
  if (!name.starts_with("_Z")) return name;
  const std::unique_ptr<char, decltype(&std::free)> plain(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), std::free);
  return plain ? plain.get() : name;
}

// A lambda stands for the function that it is in.
std::string WithoutParametersAndLambdas(const std::string& name) {
  std::string unwrapped = absl::StrReplaceAll(name, {{"() const", "()"}});
  absl::StrReplaceAll({{"(anonymous namespace)::", ""}, {"::operator()", ""}, {"::{", "{"}},
                      &unwrapped);
  std::string kept;
  int depth = 0;
  for (const char letter : unwrapped) {
    if (letter == '(' || letter == '{') ++depth;
    if (depth == 0) kept += letter;
    if (letter == ')' || letter == '}') --depth;
  }
  return kept;
}

std::string WithoutNamespaces(const std::string& name) {
  const auto is_in_word = [](char letter) { return absl::ascii_isalnum(letter) || letter == '_'; };
  std::string kept;
  for (const char letter : name) {
    kept += letter;
    if (!kept.ends_with("::")) continue;
    size_t start = kept.size() - 2;
    while (start > 0 && is_in_word(kept[start - 1])) --start;
    // That of a template's member stays, as in "Gemm<128>::Params".
    if (start < kept.size() - 2) kept.resize(start);
  }
  return kept;
}

struct Charge {
  int64_t launches = 0;
  int64_t nanoseconds = 0;

  Charge& operator+=(const Charge& other) {
    launches += other.launches;
    nanoseconds += other.nanoseconds;
    return *this;
  }
};

}  // namespace

std::string ShortKernelName(const std::string& name) {
  const std::string bare = WithoutNamespaces(WithoutParametersAndLambdas(Demangled(name)));
  return absl::StrReplaceAll(absl::StripPrefix(bare, "void "), {{" >", ">"}});
}

Report KernelTable(std::vector<Launch> launches, int repeats) {
  std::ranges::sort(launches, {},
                    [](const Launch& launch) { return std::pair(launch.start_ns, launch.end_ns); });
  std::map<uint32_t, int64_t> stream_ends;
  std::map<std::string, Charge> by_full_name;
  for (const Launch& launch : launches) {
    int64_t& previous_end = stream_ends[launch.stream];
    const int64_t start = std::max(launch.start_ns, previous_end);
    previous_end = std::max(start, launch.end_ns);
    by_full_name[launch.name] += {1, previous_end - start};
  }
  std::map<std::string, Charge> by_name;
  Charge total;
  for (const auto& [name, charge] : by_full_name) {
    by_name[ShortKernelName(name)] += charge;
    total += charge;
  }
  std::vector<std::pair<std::string, Charge>> rows(by_name.begin(), by_name.end());
  std::ranges::stable_sort(rows, {}, [](const auto& row) { return -row.second.nanoseconds; });

  const auto figures = [repeats](const Charge& charge) -> Report {
    return {{"launches", static_cast<double>(charge.launches) / repeats},
            {"milliseconds", static_cast<double>(charge.nanoseconds) / 1e6 / repeats}};
  };
  Report table = figures(total);
  table["kernels"] = Report::array();
  for (const auto& [name, charge] : rows) {
    Report row = {{"name", name}};
    row.update(figures(charge));
    table["kernels"].push_back(row);
  }
  return table;
}

std::string FormatKernelTable(const Report& table) {
  constexpr size_t kLongestName = 120;
  const double total = table["milliseconds"];
  std::string text =
      absl::StrFormat("%9s %6s %9s %9s  %s\n", "ms", "share", "launches", "us each", "name");
  const auto add = [&](const Report& row, std::string name) {
    if (name.size() > kLongestName) name = name.substr(0, kLongestName - 3) + "...";
    const double milliseconds = row["milliseconds"];
    const double launches = row["launches"];
    absl::StrAppendFormat(&text, "%9.3f %5.1f%% %9.5g %9.1f  %s\n", milliseconds,
                          total > 0 ? 100 * milliseconds / total : 0, launches,
                          launches > 0 ? 1e3 * milliseconds / launches : 0, name);
  };
  for (const Report& row : table["kernels"]) add(row, row["name"]);
  add(table, "in all");
  return text;
}

}  // namespace tessera::diagnostics
