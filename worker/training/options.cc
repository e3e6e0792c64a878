#include "worker/training/options.h"

#include <algorithm>

#include "common/base/installation.h"
#include "common/flags/layout_flags.h"
#include "common/flags/model_flags.h"
#include "common/flags/settings.h"
#include "common/launch/gpu_host.h"

namespace tessera::training {
namespace {

const Spellings<Dtype> kTrainingDtypes = {
    {"fp32", Dtype::kFp32}, {"fp16", Dtype::kFp16}, {"bf16", Dtype::kBf16}};

const Spellings<Decay> kDecays = {
    {"none", Decay::kNone}, {"linear", Decay::kLinear}, {"cosine", Decay::kCosine}};

constexpr const char* kTrainingExamples = R"(Each flag may also be a key of the --config file.

Examples:
  tessera-train --model ./sdxl --data images --steps 1000 --lora-rank 16 --out loras/mine.safetensors
  tessera-train --model ./sdxl --data images --devices 0,1 --shard-optimizer --recompute --out tuned
  tessera-train --width 256 --depth 8 --heads 4 --data book.txt --parallel pipeline=4 --out writer)";

constexpr int kMostStages = 4;
constexpr int64_t kMostTrainingSteps = 10'000'000;
constexpr int64_t kLargestBatch = 65536;

class TrainingFlags {
 public:
  void AddTo(CLI::App& app) {
    AddFiles(app);
    AddLearning(app);
    AddTaskFlags(app);
    AddPlacement(app);
  }

  Options Read(std::optional<int> launched_ranks) const {
    Options options = given_;
    if (options.data.empty() != synthetic_) {
      throw CLI::ValidationError("give either --data or --synthetic");
    }
    if (options.out.empty() && !synthetic_) {
      throw CLI::ValidationError(
          "give --out: a .safetensors file for a LoRA, or else a new folder");
    }
    options.is_checkpoint_named = !options.checkpoint.empty();
    if (no_checkpoint_ && options.is_checkpoint_named) {
      throw CLI::ValidationError("give either --checkpoint or --no-checkpoint");
    }
    if (!no_checkpoint_ && !options.is_checkpoint_named && !options.out.empty()) {
      options.checkpoint = options.out.string() + ".checkpoint";
    }
    if (checkpoint_every_ && options.checkpoint.empty()) {
      throw CLI::ValidationError("--checkpoint-every", "this run has no --checkpoint");
    }
    options.checkpoint_every = checkpoint_every_.value_or(options.checkpoint_every);
    if (options.files.model.empty() && !options.text.is_new()) {
      options.files.model = Installation::OfThisProgram().built_in_model();
    }
    const bool starts_afresh = options.lora.rank > 0 || options.text.is_new();
    options.learning_rate = learning_rate_.value_or(starts_afresh ? 1e-4 : 1e-5);
    if (http_) options.http = ValueOrThrow(Address::Parse(*http_), "--http " + *http_);

    const bool has_gpu = !options.device_indices.empty() || HasGpu();
    options.device = device_.value_or(has_gpu ? DeviceKind::kCuda : DeviceKind::kCpu);
    options.dtype =
        dtype_.value_or(options.device == DeviceKind::kCuda ? Dtype::kBf16 : Dtype::kFp32);
    options.mesh = ReadMesh(launched_ranks);
    options.micro_batches = micro_batches_.value_or(options.mesh.pipeline);
    const int64_t shares = int64_t{options.mesh.replica} * options.micro_batches;
    options.batch = batch_.value_or((options.batch + shares - 1) / shares * shares);
    if (options.batch < shares) {
      throw CLI::ValidationError(
          absl::StrCat("--batch ", options.batch),
          absl::StrCat("must be at least ", shares, ", for ", options.micro_batches,
                       " --micro-batches on each of ", options.mesh.replica, " replicas"));
    }
    return options;
  }

 private:
  void AddFiles(CLI::App& app) {
    AddModelFlags(app, given_.files);
    for (const char* flag :
         {"--lora-dir", "--controlnet", "--refiner", "--ip-adapter", "--image-encoder"})
      app.remove_option(app.get_option(flag));
    const auto add = [&](const char* flag, std::filesystem::path& path, const char* help) {
      // "tuned/" is "tuned".
      const auto read = [flag, &path](const std::string& text) {
        if (text.empty()) throw CLI::ValidationError(flag, "must not be empty");
        path = text;
        if (!path.has_filename()) path = path.parent_path();
      };
      return app.add_option_function<std::string>(flag, read, help)->type_name("FILE");
    };
    add("--data", given_.data, "A folder of images with captions, or for GPT-2 a text file");
    app.add_flag("--synthetic", synthetic_, "Random data in its place, for timing")
        ->excludes("--data");
    add("--out", given_.out, "A .safetensors file for a LoRA, or else a new folder");
    app.add_flag("--overwrite", given_.overwrite, "Replace a LoRA that an earlier run wrote");
    add("--checkpoint", given_.checkpoint,
        "Save the run here, resume it if it is there, and keep it at the end (default: "
        "OUT.checkpoint, until --out is written)");
    app.add_flag("--no-checkpoint", no_checkpoint_, "Save nothing before the end");
    AddNumber<int64_t>(app, "--checkpoint-every", checkpoint_every_, "Steps (default: 100)", 1,
                       kMostTrainingSteps);
    AddText(app, "--http", http_, "Serve /metrics")->type_name("HOST:PORT");
    app.add_flag("--json", given_.json, "Print the summary as JSON, with each step's loss");
  }

  void AddLearning(CLI::App& app) {
    AddNumber<int64_t>(app, "--steps", given_.steps, "Default: 1000", 1, kMostTrainingSteps);
    AddNumber<int64_t>(app, "--batch", batch_, "Examples in a step, over all workers (default: 4)",
                       1, kLargestBatch);
    AddNumber<uint64_t>(app, "--seed", given_.seed, "Default: 0");
    AddNumber<float>(app, "--learning-rate", learning_rate_,
                     "Default: 1e-4 for a LoRA or a new model, otherwise 1e-5", 0, 1);
    AddNumber<int64_t>(app, "--warmup-steps", given_.warmup_steps,
                       "Over which the rate rises from 0 (default: 0)", 0, kMostTrainingSteps);
    AddChoice<Decay>(app, "--decay", given_.decay, kDecays,
                     "How the rate then falls to 0 (default: none)");
    AddNumber<float>(app, "--weight-decay", given_.weight_decay, "Default: 0.01", 0, 1);
    AddNumber<float>(app, "--max-gradient-norm", given_.max_gradient_norm,
                     "Clip to this; 0 for never (default: 1)", 0, 1e9);
    app.add_flag("--recompute", given_.recompute,
                 "Keep only each segment's inputs, and run it again in the backward pass");
    AddChoice<Wire>(app, "--compress-activations", given_.compression,
                    {{"8", Wire::kInt8}, {"4", Wire::kInt4}, {"2", Wire::kInt2}},
                    "Bits for each value that the backward pass needs");
  }

  void AddTaskFlags(CLI::App& app) {
    CLI::Option* rank = AddNumber<int64_t>(app, "--lora-rank", given_.lora.rank,
                                           "Train a LoRA (default: the whole UNet)", 1, 1024);
    AddChoice<bool>(app, "--lora-layers", given_.lora.every_layer,
                    {{"attention", false}, {"all", true}}, "Default: attention")
        ->needs(rank);
    const auto read_sizes = [this](const std::vector<std::string>& texts) {
      for (const std::string& text : texts) given_.sizes.push_back(ReadSize("--size", text));
    };
    app.add_option_function<std::vector<std::string>>(
           "--size", read_sizes, "The buckets (default: 11 shapes at the model's resolution)")
        ->type_name("WxH,...")
        ->delimiter(',');
    AddText(app, "--caption", given_.caption, "For the images that have none");
    AddNumber<float>(app, "--caption-dropout", given_.caption_dropout,
                     "The share of examples shown with no caption (default: 0)", 0, 1);
    TextShape& text = given_.text;
    AddNumber<int64_t>(app, "--width", text.width, "Of a new GPT-2", 1, 16384);
    AddNumber<int64_t>(app, "--depth", text.depth, "Its blocks", 1, 256);
    AddNumber<int64_t>(app, "--heads", text.heads, "Its attention heads", 1, 256);
    AddNumber<int64_t>(app, "--sequence", text.sequence,
                       "Tokens in an example of text (default: the model's context)", 1, 65536);
  }

  void AddPlacement(CLI::App& app) {
    app.add_option("--parallel", parallel_, "Default: a replica on each device")
        ->type_name("replica=R,pipeline=P");
    app.add_flag("--shard-optimizer", given_.shard_optimizer,
                 "Split gradients and optimiser state over the replicas");
    AddNumber<int>(app, "--micro-batches", micro_batches_,
                   "Passes in which a replica takes its share (default: one for each stage)", 1,
                   kLargestBatch);
    AddChoice(app, "--schedule", given_.schedule, kSchedules, "Of a pipeline (default: 1f1b)");
    AddChoice(app, "--device", device_, kDeviceKinds, "Default: cuda if there is a GPU");
    const auto read_devices = [this](const std::vector<std::string>& texts) {
      for (const std::string& text : texts) {
        given_.device_indices.push_back(ReadNumber("--devices", text, 0, Mesh::kMaxWorkers));
      }
    };
    app.add_option_function<std::vector<std::string>>("--devices", read_devices,
                                                      "The GPU of each worker (default: 0,1,...)")
        ->type_name("0,1")
        ->delimiter(',');
    AddChoice(app, "--dtype", dtype_, kTrainingDtypes, "Default: bf16 on GPUs, fp32 on CPUs");
    app.add_flag("--tf32", given_.tf32, "Let a GPU use TF32 with --dtype fp32");
    AddNumber<int>(app, "--threads", given_.threads,
                   "CPU threads of each worker (default: an equal share of the cores)", 1, 1024);
    AddText(app, "--address", given_.own_address,
            "Where CPU ranks of other hosts reach this one (default: the host's name)")
        ->type_name("HOST");
  }

  // Workers that --parallel leaves over make replicas.
  Mesh ReadMesh(std::optional<int> launched_ranks) const {
    const absl::StatusOr<Mesh> parsed = Mesh::Parse(parallel_);
    ThrowIfError(parsed.status());
    Mesh mesh = *parsed;
    const std::string flag = "--parallel " + parallel_;
    if (mesh.group_size() != mesh.pipeline || mesh.pipeline > kMostStages) {
      throw CLI::ValidationError(
          flag, absl::StrCat("training takes only replica=R and pipeline=P, up to ", kMostStages));
    }
    const int listed = static_cast<int>(given_.device_indices.size());
    const int workers = launched_ranks.value_or(listed > 0 ? listed : mesh.size());
    if (parallel_.find("replica") == std::string::npos) {
      mesh.replica = std::max(1, workers / mesh.pipeline);
    }
    if (mesh.size() != workers) {
      throw CLI::ValidationError(
          flag,
          absl::StrCat("needs ", mesh.size(), " workers, but ",
                       launched_ranks ? "the launcher has started " : "--devices lists ", workers));
    }
    return mesh;
  }

  Options given_;
  bool synthetic_ = false;
  bool no_checkpoint_ = false;
  std::optional<int64_t> checkpoint_every_;
  std::string parallel_;
  std::optional<std::string> http_;
  std::optional<int64_t> batch_;
  std::optional<int> micro_batches_;
  std::optional<double> learning_rate_;
  std::optional<DeviceKind> device_;
  std::optional<Dtype> dtype_;
};

}  // namespace

std::map<std::string, std::string> Options::LearningFlags() const {
  const int bits = static_cast<int>(compression);
  return {{"--steps", absl::StrCat(steps)},
          {"--learning-rate", absl::StrCat(learning_rate)},
          {"--warmup-steps", absl::StrCat(warmup_steps)},
          {"--decay", Spell(decay, kDecays)},
          {"--weight-decay", absl::StrCat(weight_decay)},
          {"--max-gradient-norm", absl::StrCat(max_gradient_norm)},
          {"--dtype", Spell(dtype, kTrainingDtypes)},
          {"--compress-activations", bits == 0 ? "off" : absl::StrCat(bits)}};
}

absl::StatusOr<std::optional<Options>> ParseOptions(const std::vector<std::string>& arguments,
                                                    std::optional<int> launched_ranks) try {
  CLI::App app("Fine-tunes a UNet on images, or trains GPT-2 on text.", "tessera-train");
  app.footer(kTrainingExamples);
  TrainingFlags flags;
  flags.AddTo(app);
  // No variables: TESSERA_PARALLEL, TESSERA_HTTP and their kin are meant for the server.
  const absl::StatusOr<bool> proceed = ParseSettings(app, arguments, {});
  if (!proceed.ok()) return proceed.status();
  return *proceed ? std::optional(flags.Read(launched_ranks)) : std::nullopt;
} catch (const CLI::ValidationError& error) {
  return absl::InvalidArgumentError(error.what());
}

}  // namespace tessera::training
