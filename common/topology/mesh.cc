#include "common/topology/mesh.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <set>
#include <utility>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

namespace tessera {
namespace {

constexpr std::array kAxes = {kReplicaAxis, kCfgAxis,      kPipelineAxis,
                              kPatchAxis,   kSequenceAxis, kTensorAxis};

constexpr const char* kAnyBandAxis = "bands";
constexpr const char* kOneBandAxis = "bands stands for patch or sequence; give one of the three";

}  // namespace

absl::StatusOr<Mesh> Mesh::Parse(const std::string& layout) {
  const auto refuse = [&](const auto&... reason) {
    return absl::InvalidArgumentError(absl::StrCat("--parallel ", layout, ": ", reason...));
  };
  Mesh mesh;
  std::set<const Axis*> given;
  int64_t workers = 1;
  for (const absl::string_view item : absl::StrSplit(layout, ',', absl::SkipWhitespace())) {
    std::pair<std::string, std::string> parts = absl::StrSplit(item, absl::MaxSplits('=', 1));
    auto& [name, count] = parts;
    absl::StripAsciiWhitespace(&name);
    const bool is_any = name == kAnyBandAxis;
    const std::string wanted = is_any ? kPatchAxis.name : name;
    const Axis* axis = std::find_if(kAxes.begin(), kAxes.end(),
                                    [&](const Axis& known) { return wanted == known.name; });
    if (axis == kAxes.end()) {
      const auto list = [](std::string* out, const Axis& known) { out->append(known.name); };
      return refuse("there is no mode \"", name, "\" (use ", absl::StrJoin(kAxes, ", ", list), ")");
    }
    if (!given.insert(axis).second) {
      const bool both = axis->size == &Mesh::patch && is_any != mesh.model_chooses_axis;
      return both ? refuse(kOneBandAxis) : refuse(name, " is given twice");
    }
    mesh.model_chooses_axis |= is_any;
    int& size = mesh.*axis->size;
    if (!absl::SimpleAtoi(count, &size) || size < 1) {
      return refuse(name, " needs a count of 1 or more, as in ", name, "=2");
    }
    workers *= size;
    if (workers > kMaxWorkers) return refuse("at most ", kMaxWorkers, " workers are allowed");
  }
  if (mesh.model_chooses_axis && mesh.sequence > 1) return refuse(kOneBandAxis);
  if (mesh.cfg > 2) return refuse("cfg must be 1 or 2, since guidance has two branches");
  return mesh;
}

Mesh Mesh::ForDevices(int devices, int Mesh::*pair) {
  if (devices % 2 != 0) return {.replica = devices};
  Mesh mesh = {.replica = devices / 2};
  mesh.*pair = 2;
  return mesh;
}

Coordinates Mesh::Locate(int rank) const {
  Coordinates place;
  for (auto axis = kAxes.rbegin(); axis != kAxes.rend(); ++axis) {
    place.*axis->position = rank % this->*axis->size;
    rank /= this->*axis->size;
  }
  return place;
}

std::string Mesh::ToString() const {
  std::vector<std::string> items;
  for (const Axis& axis : kAxes) {
    const char* name = model_chooses_axis && axis.size == &Mesh::patch ? kAnyBandAxis : axis.name;
    if (this->*axis.size > 1) items.push_back(absl::StrCat(name, "=", this->*axis.size));
  }
  return absl::StrJoin(items, ",");
}

}  // namespace tessera
