#include "server/options.h"

#include <sched.h>

#include <algorithm>
#include <numeric>

#include <CLI/CLI.hpp>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include "common/command_line.h"
#include "common/limits.h"

namespace tessera::server {
namespace {

namespace fs = std::filesystem;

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
  std::optional<std::string> layout;
  std::optional<Dtype> dtype;
  std::optional<int> threads;
};

void Place(const Placement& given, const Machine& machine, ClusterOptions& cluster) {
  const bool gpu_by_default = given.devices || machine.has_gpu;
  cluster.device = given.device.value_or(gpu_by_default ? DeviceKind::kCuda : DeviceKind::kCpu);
  cluster.dtype =
      given.dtype.value_or(cluster.device == DeviceKind::kCuda ? Dtype::kFp16 : Dtype::kFp32);

  std::vector<int>& indices = cluster.device_indices;
  if (given.devices) indices = ParseDevices(*given.devices);
  if (given.layout) {
    const absl::StatusOr<Mesh> mesh = Mesh::Parse(*given.layout);
    if (!mesh.ok()) throw CLI::ValidationError(std::string(mesh.status().message()));
    cluster.mesh = *mesh;
  } else if (given.devices) {
    cluster.mesh = Mesh::ForDevices(static_cast<int>(indices.size()));
  }
  const int workers = cluster.mesh.size();
  if (!given.devices) {
    indices.resize(workers);
    std::iota(indices.begin(), indices.end(), 0);
  } else if (std::ssize(indices) != workers) {
    throw CLI::ValidationError(absl::StrCat(
        "--devices ", *given.devices, " lists ", indices.size(), ", but --parallel ",
        given.layout.value_or(""), " needs ", workers, "; a GPU may be repeated, as in 0,0"));
  }
  cluster.threads = given.threads.value_or(std::max(1, machine.cores / workers));
}

}  // namespace

Machine Machine::Detect() {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  return {.program_folder = fs::read_symlink("/proc/self/exe").parent_path(),
          .has_gpu = fs::exists("/dev/nvidiactl"),
          .cores = CPU_COUNT(&allowed)};
}

absl::StatusOr<std::optional<ServerOptions>> ParseOptions(std::vector<std::string> arguments,
                                                          const Machine& machine) {
  ServerOptions options;
  ClusterOptions& cluster = options.cluster;
  cluster.worker_program = machine.program_folder / "tessera-worker";
  std::string model = machine.program_folder.parent_path() / "share/tessera/models/postcard";
  std::string grpc = "127.0.0.1:50051";
  std::string http = "127.0.0.1:8000";
  std::string ready_file;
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
  AddText(app, "--parallel", placement.layout, "Any of replica=R,cfg=2,pipeline=P,patch=N")
      ->type_name("LAYOUT");
  AddChoice(app, "--patch-mode", cluster.patch_mode, kPatchModes,
            "What bands know of each other after warm-up (default: corrected_async_gn)");
  AddNumber<int>(app, "--warmup-steps", cluster.warmup_steps,
                 "Bands wait for each other in steps 0 to N (default: 4)", 0, kMaxSteps);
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
  app.final_callback([&] {
    Place(placement, machine, cluster);
    options.grpc = ParseAddress("--listen", grpc);
    options.http = ParseAddress("--http", http);
    options.ready_file = ready_file;
    if (model.empty()) throw CLI::ValidationError("--model", "must name a folder");
    cluster.model = model;
  });

  const absl::StatusOr<bool> proceed = ParseCommandLine(app, std::move(arguments));
  if (!proceed.ok()) return proceed.status();
  return *proceed ? std::optional(options) : std::nullopt;
}

}  // namespace tessera::server
