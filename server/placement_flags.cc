#include "server/placement_flags.h"

#include <algorithm>
#include <numeric>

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

// For `--parallel auto`: the planner's choice for the model's default image, on the listed
// devices or else on all GPUs.
Layout ChooseLayout(const Layout& base, const ClusterOptions& cluster) {
  planner::Query query = {.precision = cluster.precision,
                          .model_chooses_dtype = cluster.model_chooses_dtype,
                          .text_encoders = cluster.text_encoders,
                          .layout = base};
  if (cluster.device == DeviceKind::kCuda) {
    query.gpus = cluster.device_indices;
  } else {
    query.hardware.devices = std::max(1, static_cast<int>(cluster.device_indices.size()));
  }
  const auto answer = planner::AskWorker(cluster.worker_program, cluster.files, query);
  ThrowIfError(answer.status());
  return answer->forecasts.front().layout;
}

// For --devices with no --parallel. Only pairs depend on the model. A text model has no shape to
// ask for, and a model that cannot be read is the workers' to report.
Mesh MeshForDevices(int devices, const ClusterOptions& cluster) {
  if (devices % 2 != 0) return Mesh::ForDevices(devices);
  const absl::StatusOr<ModelShape> model = planner::AskShape(cluster.worker_program, cluster.files);
  return model.ok() ? planner::DefaultMesh(*model, devices) : Mesh::ForDevices(devices);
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
  const bool gpu_by_default = devices_ || machine.has_gpu;
  cluster.device = device_.value_or(gpu_by_default ? DeviceKind::kCuda : DeviceKind::kCpu);
  cluster.precision = precision_.Read(DefaultDtype(cluster.device));
  cluster.model_chooses_dtype = cluster.device == DeviceKind::kCuda && !precision_.has_dtype();

  std::vector<int>& indices = cluster.device_indices;
  if (devices_) indices = ParseDevices(*devices_);
  const int listed = static_cast<int>(indices.size());
  cluster.layout =
      layout_.is_auto()
          ? ChooseLayout(layout_.Template(), cluster)
          : layout_.Read(layout_.has_mesh() ? Mesh()
                                            : MeshForDevices(std::max(1, listed), cluster));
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
