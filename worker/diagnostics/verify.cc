#include "worker/diagnostics/verify.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <regex>
#include <set>
#include <tuple>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "worker/diagnostics/group_dry_run.h"
#include "worker/diagnostics/report.h"

namespace tessera::diagnostics {
namespace {

// Calls are those of the rank that makes most, and bytes those of all ranks together.
Report Collectives(const Ranks& ranks) {
  using Kind = std::tuple<std::string, std::string, std::string>;
  std::map<Kind, std::map<size_t, int64_t>> calls;
  std::map<Kind, int64_t> bytes;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    for (const engine::Traffic& traffic : ranks[rank].usage.traffic) {
      const Kind kind = {traffic.mode, traffic.collective, traffic.layer};
      calls[kind][rank] += traffic.calls;
      bytes[kind] += traffic.bytes;
    }
  }
  Report rows = Report::array();
  for (const auto& [kind, sum] : bytes) {
    const auto& [mode, collective, layer] = kind;
    const auto most =
        std::ranges::max_element(calls[kind], {}, [](const auto& entry) { return entry.second; });
    rows.push_back({{"mode", mode},
                    {"collective", collective},
                    {"layer", layer},
                    {"calls", most->second},
                    {"bytes", sum}});
  }
  return rows;
}

// Each rank's part of each weight; "-" for none.
Report Shares(const engine::DryRunResult& whole, const Ranks& ranks) {
  Report shares = Report::object();
  for (const auto& [name, shape] : whole.weights) {
    for (const engine::DryRunResult& rank : ranks)
      shares[name].push_back(rank.weights.contains(name) ? rank.weights.at(name) : "-");
  }
  return shares;
}

Report MemoryOf(const engine::DryRunResult& rank) {
  return {{"weight_bytes", rank.usage.weight_bytes}, {"peak_bytes", rank.usage.memory.peak_bytes}};
}

absl::StatusOr<Report> Compare(const engine::DryRunResult& whole, const Ranks& ranks) {
  const Gap gap = GapBetween(whole, ranks);
  if (std::isinf(gap.largest_difference))
    return absl::InternalError("the model's output is not finite: try --dtype bf16 or fp32");
  Report report = {{"largest_difference", gap.largest_difference},
                   {"largest_value", gap.largest_value},
                   {"collectives", Collectives(ranks)},
                   {"one_device", MemoryOf(whole)}};
  for (const engine::DryRunResult& rank : ranks) report["ranks"].push_back(MemoryOf(rank));
  report["weights"] = Shares(whole, ranks);
  return report;
}

void PrintReport(const Report& report, const Layout& layout) {
  absl::PrintF("Weights, and each rank's part as [rows] or [:, columns]\n");
  // Blocks that are split alike take one line.
  std::map<std::pair<std::string, std::string>, std::set<std::string>> alike;
  const std::regex block_number(R"(\.\d+\.)");
  for (const auto& [name, shares] : report["weights"].items()) {
    const std::string pattern =
        std::regex_replace(name, block_number, ".*.", std::regex_constants::format_first_only);
    alike[{pattern, absl::StrJoin(shares.get<std::vector<std::string>>(), "  ")}].insert(name);
  }
  for (const auto& [line, names] : alike) {
    absl::PrintF(
        "  %-56s %s\n",
        names.size() == 1 ? *names.begin() : absl::StrFormat("%s (%d)", line.first, names.size()),
        line.second);
  }
  if (layout.shard_weights)
    absl::PrintF("  Of its segments' weights, a rank then keeps 1/%d.\n",
                 layout.mesh.cfg * layout.mesh.bands());

  absl::PrintF("\n%-34s %14s %16s\n", "Collectives of the steps", "calls a rank",
               "bytes, all ranks");
  for (const Report& row : report["collectives"]) {
    absl::PrintF("  %-9s %-10s %-11s %14d %16d\n", row["mode"].get<std::string>(),
                 row["collective"].get<std::string>(), row["layer"].get<std::string>(),
                 row["calls"].get<int64_t>(), row["bytes"].get<int64_t>());
  }

  absl::PrintF("\n%-34s %14s %16s\n", "Memory", "weights MB", "peak MB");
  const auto print = [](const std::string& who, const Report& memory) {
    absl::PrintF("  %-32s %14.1f %16.1f\n", who, memory["weight_bytes"].get<double>() / 1e6,
                 memory["peak_bytes"].get<double>() / 1e6);
  };
  print("one device", report["one_device"]);
  for (size_t rank = 0; rank < report["ranks"].size(); ++rank)
    print(absl::StrFormat("rank %d", rank), report["ranks"][rank]);

  absl::PrintF(
      "\nIn step %d, %s differs from one device by at most %.3g, in values of up to %.3g.\n",
      report["steps"].get<int>(), report["layout"].get<std::string>(),
      report["largest_difference"].get<double>(), report["largest_value"].get<double>());
}

}  // namespace

absl::Status Verify(const engine::Setup& setup, const engine::DryRunOptions& dry_run, bool json) {
  if (setup.layout.mesh.group_size() == 1) {
    return absl::InvalidArgumentError(
        "--verify: name a layout that splits the model, such as --parallel tensor=2");
  }
  engine::Setup alone = setup;
  alone.layout = {};
  const absl::StatusOr<Ranks> ranks = DryRunGroup(setup, dry_run);
  const absl::StatusOr<Ranks> whole = ranks.ok() ? DryRunGroup(alone, dry_run) : ranks;
  const absl::StatusOr<Report> compared =
      whole.ok() ? Compare(whole->front(), *ranks) : whole.status();
  if (!compared.ok()) return compared.status();
  Report report = {{"layout", setup.layout.mesh.ToString()}, {"steps", dry_run.steps}};
  report.update(*compared);
  if (json) {
    PrintJson(report);
  } else {
    PrintReport(report, setup.layout);
  }
  return absl::OkStatus();
}

}  // namespace tessera::diagnostics
