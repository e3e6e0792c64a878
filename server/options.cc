#include "server/options.h"

#include <sched.h>

#include <algorithm>
#include <numeric>

#include <CLI/CLI.hpp>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include "common/files.h"
#include "common/layout_flags.h"
#include "common/planner/search.h"
#include "common/planner/structure_json.h"

namespace tessera::server {
namespace {

constexpr const char* kExamples = R"(Examples:
  tessera-server                                   the built-in model, on one device
  tessera-server --model ./sdxl --devices 0,1      one guidance branch on each of two GPUs
  tessera-server --model ./sdxl --parallel cfg=2,patch=4)";

Address ParseAddress(const std::string& flag, const std::string& text) {
  const size_t colon = text.rfind(':');
  Address address = {.host = text.substr(0, colon)};
  if (address.host.starts_with('[') && address.host.ends_with(']')) {
    address.host = address.host.substr(1, address.host.size() - 2);
  }
  if (colon == std::string::npos || address.host.empty() ||
      !absl::SimpleAtoi(text.substr(colon + 1), &address.port) || address.port < 0 ||
      address.port > 65535) {
    throw CLI::ValidationError(flag + " " + text,
                               "must be HOST:PORT, as in 127.0.0.1:8000 or 0.0.0.0:8000");
  }
  return address;
}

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

// The flags whose defaults depend on each other.
struct Placement {
  std::optional<DeviceKind> device;
  std::optional<std::string> devices;
  LayoutFlags layout;
  std::optional<Dtype> dtype;
  std::optional<int> threads;
};

// For `--parallel auto`: the planner's choice for the model's default picture, on the listed
// devices or else on all GPUs.
Layout ChooseLayout(const Layout& base, const ClusterOptions& cluster) {
  const auto model = planner::DescribeModel(cluster.worker_program, cluster.model);
  ThrowIfError(model.status());
  const std::vector<int64_t> gpus =
      cluster.device == DeviceKind::kCuda ? model->gpu_memory_bytes : std::vector<int64_t>();
  std::vector<int> indices = cluster.device_indices;
  if (indices.empty()) {
    indices.resize(std::max<size_t>(1, gpus.size()));
    std::iota(indices.begin(), indices.end(), 0);
  }
  planner::Hardware hardware = {.devices = static_cast<int>(indices.size())};
  std::vector<int64_t> shares;
  for (const int gpu : indices) {
    if (gpu < std::ssize(gpus)) shares.push_back(gpus[gpu] / std::ranges::count(indices, gpu));
  }
  if (!shares.empty()) hardware.memory_bytes = static_cast<double>(std::ranges::min(shares));
  const planner::Workload workload = {
      {model->default_side, model->default_side}, model->default_steps, cluster.dtype};
  const auto ranked = planner::RankLayouts(*model, base, workload, hardware);
  ThrowIfError(ranked.status());
  return ranked->front().layout;
}

void Place(const Placement& given, const Machine& machine, ClusterOptions& cluster) {
  const bool gpu_by_default = given.devices || machine.has_gpu;
  cluster.device = given.device.value_or(gpu_by_default ? DeviceKind::kCuda : DeviceKind::kCpu);
  cluster.dtype = given.dtype.value_or(DefaultDtype(cluster.device));

  std::vector<int>& indices = cluster.device_indices;
  if (given.devices) indices = ParseDevices(*given.devices);
  const int listed = static_cast<int>(indices.size());
  cluster.layout = given.layout.is_auto()
                       ? ChooseLayout(given.layout.Template(), cluster)
                       : given.layout.Read(Mesh::ForDevices(std::max(1, listed)));
  const Mesh& mesh = cluster.layout.mesh;
  if (!given.devices) {
    indices.resize(mesh.size());
    std::iota(indices.begin(), indices.end(), 0);
  } else if (listed != mesh.size()) {
    throw CLI::ValidationError(absl::StrCat("--devices ", *given.devices, " lists ", listed,
                                            ", but --parallel ", mesh.ToString(), " needs ",
                                            mesh.size(), "; a GPU may be repeated, as in 0,0"));
  }
  cluster.threads = given.threads.value_or(std::max(1, machine.cores / mesh.size()));
}

}  // namespace

Machine Machine::Detect() {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  return {.installation = Installation::OfThisProgram(),
          .has_gpu = HasGpu(),
          .cores = CPU_COUNT(&allowed)};
}

absl::StatusOr<std::optional<ServerOptions>> ParseOptions(std::vector<std::string> arguments,
                                                          const Machine& machine) {
  ServerOptions options;
  ClusterOptions& cluster = options.cluster;
  cluster.worker_program = machine.installation.worker();
  std::string model = machine.installation.built_in_model();
  std::string grpc = "127.0.0.1:50051";
  std::string http = "127.0.0.1:8000";
  std::string ready_file;
  std::string trace_file;
  Placement placement;

  CLI::App app("Serves a diffusion model over gRPC, on one worker process for each device.",
               "tessera-server");
  app.footer(kExamples);
  app.add_option("--model", model, "A diffusers folder (default: the built-in postcard)")
      ->type_name("DIR");
  app.add_flag("--random-weights", cluster.random_weights,
               "Build the model from its configuration alone, to time it");
  AddChoice(app, "--device", placement.device, kDeviceKinds, "Default: cuda if there is a GPU");
  AddText(app, "--devices", placement.devices, "The GPU of each worker (default: 0,1,...)")
      ->type_name("0,1");
  AddChoice(app, "--dtype", placement.dtype, kDtypes, "Default: fp16 on GPUs, fp32 on CPUs");
  placement.layout.AddTo(app);
  AddNumber<int>(app, "--max-batch", cluster.max_batch, "Pictures in a micro-batch (default: 4)", 1,
                 1024);
  AddNumber<int>(app, "--max-queue", cluster.max_queue, "Pictures that may wait (default: 4096)", 1,
                 1'000'000);
  AddNumber<int>(app, "--threads", placement.threads,
                 "CPU threads of each worker (default: an equal share of the cores)", 1, 1024);
  app.add_flag_callback(
      "--no-cuda-graphs", [&] { cluster.cuda_graphs = false; }, "Launch each step's kernels anew");
  app.add_option("--listen", grpc, "For gRPC; port 0 picks a free one (default: " + grpc + ")")
      ->type_name("HOST:PORT");
  app.add_option("--http", http, "For /metrics, /healthz and /readyz (default: " + http + ")")
      ->type_name("HOST:PORT");
  app.add_option("--ready-file", ready_file, "Written, with the addresses, once it serves")
      ->type_name("FILE");
  app.add_option("--trace", trace_file, "Write every rank's timeline, for Perfetto")
      ->type_name("FILE");
  app.final_callback([&] {
    options.grpc = ParseAddress("--listen", grpc);
    options.http = ParseAddress("--http", http);
    options.ready_file = ready_file;
    if (model.empty()) throw CLI::ValidationError("--model", "must name a folder");
    cluster.model = model;
    if (!trace_file.empty()) ThrowIfError(CheckWritable(trace_file));
    cluster.trace_file = trace_file;
    Place(placement, machine, cluster);
  });

  const absl::StatusOr<bool> proceed = ParseCommandLine(app, std::move(arguments));
  if (!proceed.ok()) return proceed.status();
  return *proceed ? std::optional(options) : std::nullopt;
}

}  // namespace tessera::server
