#include "server/options.h"

#include <absl/strings/str_split.h>

#include "common/base/files.h"
#include "common/flags/layout_flags.h"
#include "common/flags/model_flags.h"
#include "common/flags/settings.h"
#include "common/launch/gpu_host.h"
#include "common/model_files/model_fingerprint.h"
#include "server/access_flags.h"
#include "server/placement_flags.h"

namespace tessera::server {
namespace {

constexpr const char* kExamples =
    R"(Each flag may also be a key of the --config file, or a variable: --max-batch is TESSERA_MAX_BATCH.

Examples:
  tessera-server                                   the built-in model, on one device
  tessera-server --model ./sdxl --devices 0,1      two GPUs, which regroup with the load
  tessera-server --model ./sdxl --parallel cfg=2,patch=4
  tessera-server --model xl=./sdxl --model-dir ./checkpoints --devices 0,1,2,3
  tessera-server --listen 0.0.0.0:50051 --api-keys-file keys --tls-cert cert.pem --tls-key key.pem)";

CLI::Option* AddGigabytes(CLI::App& app, const std::string& flag, int64_t& bytes,
                          const std::string& help) {
  const auto read = [flag, &bytes](const std::string& text) {
    bytes = std::llround(ReadNumber(flag, text, 1e-6F, 1e6F) * 1e6) * 1'000;
  };
  return app.add_option_function<std::string>(flag, read, help)->type_name("GB");
}

void AddLimitFlags(CLI::App& app, ClusterOptions& cluster, std::optional<float>& gigabytes) {
  ServingLimits& limits = cluster.limits;
  for (CLI::Option* option : {
           AddNumber<int>(app, "--max-batch", cluster.max_batch,
                          "Images in a micro-batch (default: 4)", 1, 1024),
           AddNumber<int>(app, "--max-queue", limits.queue,
                          "Images of one priority that may wait (default: 4096)", 1, 1'000'000),
           AddNumber<int>(app, "--max-streams", limits.streams,
                          "Open Generate calls (default: 8192)", 1, 1'000'000),
           AddNumber<int64_t>(app, "--max-pixels", limits.pixels, "Of an image (default: 16777216)",
                              4096, kMaxPixels),
           AddNumber<int>(app, "--max-steps", limits.steps, "Of an image (default: 1000)", 1,
                          kMaxSteps),
           AddNumber<int>(app, "--max-frames", limits.frames, "Of a video (default: 1025)", 1,
                          kMaxFrames),
           AddNumber<int>(app, "--max-count", limits.count, "Images in a request (default: 64)", 1,
                          kMaxCount),
           AddNumber<float>(app, "--max-memory", gigabytes,
                            "For each worker's tensors (default: all the device's)", 1e-3F, 1e6F)
               ->type_name("GB"),
           AddGigabytes(app, "--weight-memory", cluster.weight_memory_bytes,
                        "For the weights of several models on each device (default: half of it)"),
           AddGigabytes(app, "--model-cache", cluster.model_cache_bytes,
                        "Host memory in which each worker keeps models (default: its share of half "
                        "the host's)"),
           AddNumber<int>(app, "--prompt-cache", cluster.prompt_cache_megabytes,
                          "Host memory for each worker's encoded prompts (default: 128)", 0,
                          1'000'000)
               ->type_name("MB"),
       }) {
    option->group("Limits");
  }
}

void AddWarmUpFlag(CLI::App& app, std::vector<Extent>& sizes) {
  const auto read = [&sizes](const std::string& text) {
    for (const absl::string_view item : absl::StrSplit(text, ',', absl::SkipWhitespace()))
      sizes.push_back(ReadSize("--warmup-sizes", std::string(item)));
  };
  app.add_option_function<std::string>("--warmup-sizes", read,
                                       "Make an image of each before serving, so that its first "
                                       "request is no slower")
      ->type_name("WxH,...");
}

void AddTimeoutFlags(CLI::App& app, ServerOptions& options, std::optional<absl::Duration>& step) {
  Timeouts& timeouts = options.cluster.timeouts;
  for (CLI::Option* option : {
           // Past a minute, gRPC's own keepalive would end the stream first.
           AddSeconds(app, "--worker-timeout", timeouts.silence,
                      "After which a silent worker is replaced (default: 10)", 0.1F, 45),
           AddSeconds(app, "--step-timeout", step,
                      "For a step or a decoding (default: 300 on GPUs, 3600 on CPUs)", 0.1F),
           AddSeconds(app, "--start-timeout", timeouts.start,
                      "For loading the model (default: 1800)", 0.1F),
           AddSeconds(app, "--drain-timeout", options.drain_timeout,
                      "For open requests after SIGTERM (default: 600)"),
           AddSeconds(app, "--upload-timeout", options.upload_timeout,
                      "For a request to arrive whole (default: 120)", 0.1F),
       }) {
    option->group("Timeouts");
  }
}

}  // namespace

Machine Machine::Detect() {
  return {.installation = Installation::OfThisProgram(),
          .has_gpu = HasGpu(),
          .cores = AllowedCores(),
          .environment = CurrentEnvironment()};
}

absl::StatusOr<std::optional<ServerOptions>> ParseOptions(const std::vector<std::string>& arguments,
                                                          const Machine& machine) {
  ServerOptions options;
  ClusterOptions& cluster = options.cluster;
  cluster.files.model = machine.installation.built_in_model();
  std::string ready_file;
  std::string trace_file;
  std::optional<float> gigabytes;
  std::optional<absl::Duration> step_timeout;
  PlacementFlags placement;
  AccessFlags access;

  CLI::App app("Serves diffusion models over gRPC, on one worker process for each device.",
               "tessera-server");
  app.footer(kExamples);
  AddServedModelFlags(app, cluster.files);
  app.add_option("--embedding-dir", cluster.embedding_dir,
                 "Prompts in webui syntax may name the textual inversions here")
      ->check(CLI::Validator(CLI::ExistingDirectory).description(""))
      ->type_name("DIR");
  app.add_flag("--check", options.check,
               "Print what each model's files hold, or what is wrong, and exit");
  placement.AddTo(app);
  AddChoice<bool>(
      app, "--step-times", cluster.measures_steps, {{"measured", true}, {"planned", false}},
      "What --elastic chooses by; planned is the planner's figures alone (default: measured)");
  AddChoice(app, "--kernels", cluster.kernels, kKernels,
            "On GPUs; reference is LibTorch's operations alone (default: fused)");
  app.add_flag_callback(
      "--no-cuda-graphs", [&] { cluster.cuda_graphs = false; }, "Launch each step's kernels anew");
  AddChoice(app, "--text-encoders", cluster.text_encoders, kTextEncoders,
            "Where their weights are kept (default: auto, on the host if a GPU is short of room)");
  AddWarmUpFlag(app, cluster.warmup_sizes);
  app.add_option("--ready-file", ready_file, "Written, with the addresses, once it serves")
      ->type_name("FILE");
  app.add_option("--trace", trace_file, "Write every rank's timeline, for Perfetto")
      ->type_name("FILE");
  AddChoice(app, "--log-format", cluster.json_logs, kLogFormats, "Default: text");
  app.add_flag("--log-prompts", cluster.log_prompts,
               "Put each request's prompts and seed in the log");
  access.AddTo(app);
  app.get_option("--worker-listen")->excludes("--devices");
  AddLimitFlags(app, cluster, gigabytes);
  AddTimeoutFlags(app, options, step_timeout);
  app.final_callback([&] {
    access.Apply(options);
    options.ready_file = ready_file;
    if (access.workers_join() && !options.check) {
      cluster.model_fingerprint = ValueOrThrow(ModelManifest(cluster.files), "--model");
    } else {
      cluster.worker_program = machine.installation.worker();
    }
    if (!trace_file.empty()) ThrowIfError(CheckWritable(trace_file));
    cluster.trace_file = trace_file;
    cluster.max_memory_bytes = std::llround(gigabytes.value_or(0) * 1e3) * 1'000'000;
    placement.Apply(machine, cluster);
    cluster.timeouts.step = step_timeout.value_or(
        cluster.device == DeviceKind::kCpu ? absl::Hours(1) : cluster.timeouts.step);
  });

  const absl::StatusOr<bool> proceed = ParseSettings(app, arguments, machine.environment);
  if (!proceed.ok()) return proceed.status();
  return *proceed ? std::optional(options) : std::nullopt;
}

}  // namespace tessera::server
