// tessera: the command-line client.
#include <unistd.h>

#include <algorithm>
#include <exception>
#include <iostream>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include <absl/strings/ascii.h>

#include "client/cli/commands.h"
#include "client/cli/plan.h"
#include "common/installation.h"
#include "common/layout_flags.h"
#include "common/net/tls_flags.h"
#include "common/secrets.h"

namespace tessera::cli {
namespace {

const Spellings<v1::Priority> kPriorityNames = {
    {"low", v1::PRIORITY_LOW}, {"normal", v1::PRIORITY_NORMAL}, {"high", v1::PRIORITY_HIGH}};

void AddConnectionFlags(CLI::App& command, Client::Options& options) {
  command.add_option("--server", options.address, "Default: " + options.address)
      ->type_name("HOST:PORT")
      ->envname("TESSERA_SERVER");
  // A key itself is no flag, since every user of the machine can read those.
  if (const char* key = std::getenv("TESSERA_API_KEY"))
    options.api_key = std::string(absl::StripAsciiWhitespace(key));
  const auto read_key = [&options](const std::string& file) {
    options.api_key = ValueOrThrow(ReadSecret(file), "--api-key-file");
  };
  command
      .add_option_function<std::string>("--api-key-file", read_key,
                                        "Default: the key in $TESSERA_API_KEY")
      ->type_name("FILE");
  AddTlsFlags(command, options.tls);
  AddSeconds(command, "--timeout", options.timeout,
             "For each request, waiting included (default: none)", 1e-3F);
  AddSeconds(command, "--retry-for", options.retry_for, "While no server answers (default: 15)");
}

// The flags that say what to make. Whether a value is in range is for the server to say.
class RequestFlags {
 public:
  void AddTo(CLI::App& command) {
    command.add_option("--prompt", prompt_, "What to paint");
    AddText(command, "--negative-prompt", negative_prompt_, "What to steer away from");
    AddNumber<uint64_t>(command, "--seed", seed_, "Of the first picture (default: random)");
    AddNumber<int32_t>(command, "--steps", steps_, "Default: the model's");
    AddNumber<float>(command, "--guidance", guidance_, "1 or less is none (default: the model's)");
    AddSizeFlag(command, size_);
    AddNumber<int32_t>(command, "--count", count_, "How many pictures (default: 1)");
    AddText(command, "--scheduler", scheduler_, "Default: the model's")->type_name("NAME");
    AddChoice(command, "--priority", priority_, kPriorityNames, "Default: normal");
  }

  v1::GenerateRequest Request() const {
    v1::GenerateRequest request;
    if (size_) {
      request.set_width(static_cast<int32_t>(size_->width));
      request.set_height(static_cast<int32_t>(size_->height));
    }
    request.set_prompt(prompt_);
    request.set_priority(priority_);
    if (negative_prompt_) request.set_negative_prompt(*negative_prompt_);
    if (seed_) request.set_seed(*seed_);
    if (steps_) request.set_steps(*steps_);
    if (guidance_) request.set_guidance(*guidance_);
    if (count_) request.set_count(*count_);
    if (scheduler_) request.set_scheduler(*scheduler_);
    return request;
  }

 private:
  std::string prompt_;
  std::optional<std::string> negative_prompt_, scheduler_;
  std::optional<uint64_t> seed_;
  std::optional<int32_t> steps_, count_;
  std::optional<float> guidance_;
  std::optional<Extent> size_;
  v1::Priority priority_ = v1::PRIORITY_NORMAL;
};

class PlanFlags {
 public:
  void AddTo(CLI::App& command) {
    command
        .add_option("--model", options_.model,
                    "Its configuration files suffice (default: postcard)")
        ->type_name("DIR");
    AddSizeFlag(command, options_.size);
    AddNumber<int>(command, "--steps", options_.steps, "Default: the model's", 1, kMaxSteps);
    AddChoice(command, "--dtype", options_.dtype, kDtypes, "Default: fp16");
    AddNumber<int>(command, "--gpus", gpus_, "Default: 1", 1, Mesh::kMaxWorkers);
    AddNumber<float>(command, "--memory", gigabytes_, "Of each GPU, in GB (default: 80)", 1e-3F,
                     1e6F);
    AddNumber<float>(command, "--link", link_, "What a GPU can send, in GB/s (default: 200)", 1e-3F,
                     1e6F);
    AddNumber<float>(command, "--tflops", tflops_, "That a GPU sustains (default: 425)", 1e-3F,
                     1e6F);
    command.add_flag("--json", options_.json, "Print the layouts as JSON, the chosen one first");
    layout_.AddTo(command);
    command.final_callback([this] {
      options_.search = !layout_.has_mesh() || layout_.is_auto();
      options_.layout = options_.search ? layout_.Template() : layout_.Read();
      const int workers = options_.layout.mesh.size();
      options_.hardware.devices = gpus_.value_or(workers);
      if (!options_.search && options_.hardware.devices != workers) {
        throw CLI::ValidationError(absl::StrCat("--gpus ", *gpus_, ": --parallel ",
                                                options_.layout.mesh.ToString(), " needs ",
                                                workers));
      }
      if (gigabytes_) options_.hardware.memory_bytes = *gigabytes_ * 1e9;
      if (link_) options_.hardware.link_bytes_per_second = *link_ * 1e9;
      if (tflops_) options_.hardware.flops_per_second = *tflops_ * 1e12;
    });
  }

  const PlanOptions& options() const { return options_; }

 private:
  PlanOptions options_ = {.model = Installation::OfThisProgram().built_in_model()};
  LayoutFlags layout_;
  std::optional<int> gpus_;
  std::optional<float> gigabytes_, link_, tflops_;
};

// `tessera bench --rank-alone` needs LibTorch, so the worker program takes over, with the flags.
[[noreturn]] void BecomeWorker(std::vector<std::string> arguments) {
  arguments[0] = Installation::OfThisProgram().worker();
  std::vector<char*> pointers(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) pointers[i] = arguments[i].data();
  execv(pointers[0], pointers.data());
  throw std::system_error(errno, std::generic_category(), "cannot start " + arguments[0]);
}

int Main(const std::vector<std::string>& arguments) {
  if (arguments.size() > 1 && arguments[0] == "bench" &&
      std::find(arguments.begin(), arguments.end(), "--rank-alone") != arguments.end()) {
    BecomeWorker(arguments);
  }
  CLI::App app("The client of a Tessera server.", "tessera");
  app.require_subcommand(1);
  RequestFlags flags;
  Client::Options connection;

  CLI::App& generate = *app.add_subcommand("generate", "Make pictures and save them");
  flags.AddTo(generate);
  AddConnectionFlags(generate, connection);
  GenerateOptions generate_options;
  generate
      .add_option("--preview", generate_options.preview,
                  "Keep a rough, small picture of the work here")
      ->type_name("FILE");
  generate
      .add_option("--out", generate_options.out,
                  "%03d stands for the picture's index (default: out.png)")
      ->type_name("FILE");
  generate.footer(R"(Examples:
  tessera generate --prompt "purple mountains at sunset"
  tessera generate --prompt "blue sea at night" --size 384x256 --count 4 --out sea-%03d.png)");

  CLI::App& bench = *app.add_subcommand("bench", "Measure step time, latency and memory");
  flags.AddTo(bench);
  AddConnectionFlags(bench, connection);
  BenchOptions bench_options;
  AddNumber<int>(bench, "--requests", bench_options.requests, "To measure (default: 5)", 1,
                 1'000'000);
  AddNumber<int>(bench, "--clients", bench_options.clients, "Requests at a time (default: 1)", 1,
                 4096);
  AddNumber<float>(bench, "--rate", bench_options.rate,
                   "Send this many a second, at random, however slow the replies", 1e-3F, 1e5F)
      ->excludes("--clients");
  AddNumber<int>(bench, "--warmup", bench_options.warmup,
                 "Requests of each client that are not measured (default: 1)", 0, 1000);
  bench.add_flag("--json", bench_options.json, "Print the report as JSON");
  bench.add_flag("--rank-alone")
      ->description("Time one rank with no server; add --help for its other flags");
  bench.footer(R"(Examples:
  tessera bench --size 1024x1024 --steps 30 --requests 10
  tessera bench --rate 2.5 --requests 200 --json
  tessera bench --rank-alone --model ./sdxl --random-weights --parallel cfg=2,patch=4)");

  CLI::App& plan = *app.add_subcommand("plan", "Compare the ways to split a model, and choose one");
  PlanFlags plan_flags;
  plan_flags.AddTo(plan);
  plan.footer(
      "Example:\n  tessera plan --model ./sdxl --gpus 4 --memory 24 --link 20 --size 2048x2048");

  const absl::StatusOr<bool> proceed = ParseCommandLine(app, arguments);
  if (!proceed.ok()) {
    std::cerr << "tessera: " << proceed.status().message() << " (see --help)\n";
    return kUsageError;
  }
  if (!*proceed) return EXIT_SUCCESS;

  const absl::Status status = plan.parsed() ? Plan(plan_flags.options())
                              : generate.parsed()
                                  ? Generate(connection, flags.Request(), generate_options)
                                  : Bench(connection, flags.Request(), bench_options);
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << "tessera: " << status.ToString(absl::StatusToStringMode::kWithNoExtraData) << '\n';
  return EXIT_FAILURE;
}

}  // namespace
}  // namespace tessera::cli

int main(int argc, char** argv) {
  try {
    return tessera::cli::Main({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "tessera: " << error.what() << '\n';
    return EXIT_FAILURE;
  }
}
