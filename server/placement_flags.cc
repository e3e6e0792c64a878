#include "server/placement_flags.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include "common/topology/planner/search.h"
#include "common/topology/planner/shape_json.h"

namespace tessera::server {
namespace {

std::vector<int> ParseDevices(const std::string& text) {
  std::vector<int> indices;
  for (const absl::string_view item : absl::StrSplit(text, ',')) {
    int index = 0;
    if (!absl::SimpleAtoi(item, &index) || index < 0 || indices.size() == Mesh::kMaxWorkers) {
      throw CLI::ValidationError("--devices " + text, "must be GPU numbers, as in 0,1");
    }
    indices.push_back(index);
  }
  return indices;
}

// About the default model's default image, on the listed devices or else on all GPUs.
planner::Query QueryAbout(const ClusterOptions& cluster) {
  planner::Query query = {.precision = cluster.precision,
                          .model_chooses_dtype = cluster.model_chooses_dtype,
                          .text_encoders = cluster.text_encoders};
  if (cluster.device == DeviceKind::kCuda) {
    query.gpus = cluster.device_indices;
  } else {
    query.hardware.devices = std::max(1, static_cast<int>(cluster.device_indices.size()));
  }
  return query;
}

// One elastic group of those devices, unless there is just one. If it is not `required`, there is
// also none where `base` rules it out, or where a device cannot make the default image alone.
std::optional<Layout> ElasticLayout(Layout base, bool required, const ClusterOptions& cluster) {
  base.elastic = true;
  const absl::Status valid = base.Validate();
  if (required) ThrowIfError(valid);
  int devices = static_cast<int>(cluster.device_indices.size());
  const bool takes_all_gpus = devices == 0 && cluster.device == DeviceKind::kCuda;
  if (!valid.ok() || (devices <= 1 && !takes_all_gpus)) return std::nullopt;

  planner::Query alone = QueryAbout(cluster);
  alone.max_memory_bytes = cluster.max_memory_bytes;
  alone.search = false;
  const auto answer = planner::AskWorker(cluster.worker_program, cluster.files, alone);
  // Only a worker can count the GPUs. With a list of them, no answer is needed: the planner has
  // none for a text model, and a model that cannot be read is the workers' to report.
  if (takes_all_gpus) ThrowIfError(answer.status());
  if (answer.ok()) {
    devices = answer->hardware.devices;
    if (devices == 1 || !(required || planner::Fits(answer->forecasts[0], answer->hardware)))
      return std::nullopt;
  }
  base.mesh = answer.ok() && !cluster.files.has_several_models()
                  ? answer->elastic_mesh
                  : planner::ElasticMesh(/*model=*/nullptr, devices);
  return base;
}

// For `--parallel auto`.
Layout QuickestFixedLayout(const Layout& base, const ClusterOptions& cluster) {
  planner::Query query = QueryAbout(cluster);
  query.layout = base;
  query.may_be_elastic = false;
  const auto answer = planner::AskWorker(cluster.worker_program, cluster.files, query);
  ThrowIfError(answer.status());
  return answer->forecasts.front().layout;
}

// A fixed one, for --devices with no --parallel. Only pairs depend on the model. A text model has
// no shape to ask for, and a model that cannot be read is the workers' to report.
Mesh MeshForDevices(int devices, const ClusterOptions& cluster) {
  if (devices % 2 != 0) return Mesh::ForDevices(devices);
  const absl::StatusOr<ModelShape> model = planner::AskShape(cluster.worker_program, cluster.files);
  return model.ok() ? planner::DefaultMesh(*model, devices) : Mesh::ForDevices(devices);
}

// `cluster` must have its device, precision and listed devices.
Layout ChooseLayout(const LayoutFlags& flags, const ClusterOptions& cluster) {
  const int listed = static_cast<int>(cluster.device_indices.size());
  const bool is_named = flags.has_mesh() && !flags.is_auto();
  if (!is_named && flags.elastic().value_or(flags.is_auto() || listed > 0)) {
    const bool required = flags.elastic().has_value();
    if (const auto layout = ElasticLayout(flags.Template(), required, cluster)) return *layout;
    if (required) return flags.Template();
  }
  if (flags.is_auto()) return QuickestFixedLayout(flags.Template(), cluster);
  return flags.Read(is_named ? Mesh() : MeshForDevices(std::max(1, listed), cluster));
}

}  // namespace

void PlacementFlags::AddTo(CLI::App& app) {
  AddChoice(app, "--device", device_, kDeviceKinds, "Default: cuda if there is a GPU");
  AddText(app, "--devices", devices_, "The GPU of each worker (default: 0,1,...)")
      ->type_name("0,1");
  precision_.AddTo(app, "Default: fp16 or bf16 on GPUs, as suits the model; fp32 on CPUs");
  AddNumber<int>(app, "--threads", threads_,
                 "CPU threads of each worker (default: an equal share of the cores)", 1, 1024);
  layout_.AddTo(app);
}

void PlacementFlags::Apply(const Machine& machine, ClusterOptions& cluster) const {
  const bool is_local = cluster.spawns_workers();
  if (!is_local && (!device_ || devices_ || layout_.is_auto())) {
    throw CLI::ValidationError("--worker-listen",
                               "this machine says nothing of the workers', so give --device, and "
                               "neither --devices nor --parallel auto");
  }
  if (!is_local && layout_.elastic().value_or(false) && !layout_.has_mesh()) {
    throw CLI::ValidationError("--worker-listen",
                               "--elastic cannot count the workers' GPUs, so give their number, "
                               "as in --parallel bands=8");
  }
  const bool gpu_by_default = devices_ || machine.has_gpu;
  cluster.device = device_.value_or(gpu_by_default ? DeviceKind::kCuda : DeviceKind::kCpu);
  cluster.precision = precision_.Read(DefaultDtype(cluster.device));
  cluster.model_chooses_dtype = cluster.device == DeviceKind::kCuda && !precision_.has_dtype();

  std::vector<int>& indices = cluster.device_indices;
  if (devices_) indices = ParseDevices(*devices_);
  const int listed = static_cast<int>(indices.size());
  cluster.layout = ChooseLayout(layout_, cluster);
  if (cluster.layout.mesh.size() == 1) cluster.layout.elastic = false;
  ThrowIfError(cluster.layout.CheckQuantize(cluster.precision.quantize));
  const Mesh& mesh = cluster.layout.mesh;
  if (!devices_) {
    indices.resize(mesh.size());
    std::iota(indices.begin(), indices.end(), 0);
  } else if (listed != mesh.size()) {
    throw CLI::ValidationError(absl::StrCat("--devices ", *devices_, " lists ", listed,
                                            ", but --parallel ", mesh.ToString(), " needs ",
                                            mesh.size(), "; a GPU may be repeated, as in 0,0"));
  }
  cluster.threads = threads_.value_or(is_local ? std::max(1, machine.cores / mesh.size()) : 0);
}

}  // namespace tessera::server
