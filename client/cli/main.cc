// tessera: the command-line client.
#include <unistd.h>

#include <algorithm>
#include <exception>
#include <functional>
#include <iostream>
#include <map>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "client/cli/commands.h"
#include "client/cli/connection_flags.h"
#include "client/cli/plan_flags.h"
#include "client/cli/printing.h"
#include "client/cli/request_flags.h"
#include "common/base/files.h"
#include "common/base/installation.h"

namespace tessera::cli {
namespace {

// Where the flags of all commands are read to.
struct Flags {
  Client::Options connection;
  RequestFlags request;
  GenerateOptions generate;
  BenchOptions bench;
  PlanFlags plan;
  std::vector<std::string> models;
  bool json = false;
  bool all = false;

  std::string Model() const { return models.empty() ? "" : models[0]; }
};

using Action = std::function<absl::Status()>;

// It has no variable: TESSERA_MODEL is the server's, and holds a path.
CLI::Option* AddModelNameFlag(CLI::App& command, Flags& flags, const std::string& help) {
  const CLI::callback_t read = [&flags](const CLI::results_t& names) {
    if (std::ranges::count(names, "") > 0) {
      throw CLI::ValidationError("--model", "must not be empty");
    }
    flags.models = names;
    return true;
  };
  return command.add_option("--model", read, help + " (default: the server's first)")
      ->type_name("NAME");
}

Action SetUpGenerate(CLI::App& command, Flags& flags) {
  GenerateOptions& options = flags.generate;
  AddModelNameFlag(command, flags, "One that `tessera models` lists");
  flags.request.AddTo(command);
  AddText(
      command, "--out", options.out,
      "A .png, .jpg, .webp or, for a video, .mp4; %03d is the number of the image, or of a "
      "video's .png or .jpg frame (default: out.png, or out.webp for a video, with the next free "
      "number)")
      ->type_name("FILE");
  command.add_flag("--overwrite", options.overwrite, "Replace the files that exist");
  command.add_flag("--no-metadata", options.no_metadata,
                   "Keep the prompt, the settings and the model's name out of the files");
  command.add_option("--preview", options.preview, "Keep a rough, small image of the work here")
      ->type_name("FILE");
  AddText(command, "--prompts", options.prompts,
          "A text file with one prompt to a line, or JSON Lines with settings too; a second run "
          "makes only what is missing")
      ->type_name("FILE")
      ->excludes("--prompt", "--preview");
  AddNumber<int>(command, "--concurrency", options.concurrency, "Prompts at a time (default: 16)",
                 1, 1024)
      ->needs("--prompts");
  command.add_flag("--json", options.json, "Print a line of JSON for each prompt");
  AddConnectionFlags(command, flags.connection);
  command.footer(R"(Examples:
  tessera generate --prompt "purple mountains at sunset"
  tessera generate --prompt "blue sea at night" --size 384x256 --count 4 --out sea-%03d.png
  tessera generate --prompt "snow" --image photo.jpg --strength 0.6 --lora ink:0.8 --out snow.jpg
  tessera generate --prompt "(red:1.3) hills" --prompt-syntax webui --hires-scale 1.5
  tessera generate --prompt "a lighthouse in a storm" --model sdxl
  tessera generate --prompts prompts.txt --seed 1 --out %03d.webp --json
  tessera generate --prompt "a red car on a beach" --frames 49 --frame-rate 24 --out car.mp4)");
  return [&] {
    v1::GenerateRequest request = flags.request.Request();
    request.set_model(flags.Model());
    return Generate(flags.connection, std::move(request), options);
  };
}

Action SetUpComplete(CLI::App& command, Flags& flags) {
  AddModelNameFlag(command, flags, "One that `tessera models` lists");
  flags.request.AddSharedTo(command);
  flags.request.AddTextTo(command);
  command.add_flag("--json", flags.json, "Print the text at the end, with its tokens and seed");
  AddConnectionFlags(command, flags.connection);
  command.footer(R"(Examples:
  tessera complete --prompt "The lighthouse keeper" --max-tokens 40 --temperature 0
  tessera complete --prompt "Once upon a time" --top-p 0.9 --seed 1 --stop . --json)");
  return [&] {
    v1::CompleteRequest request = flags.request.Completion();
    request.set_model(flags.Model());
    return Complete(flags.connection, request, flags.json);
  };
}

Action SetUpBench(CLI::App& command, Flags& flags) {
  BenchOptions& options = flags.bench;
  AddModelNameFlag(command, flags,
                   "One that `tessera models` lists; several take turns. With no server, a path")
      ->take_all();
  flags.request.AddTo(command);
  flags.request.AddFormatTo(command);
  flags.request.AddTextTo(command);
  AddNumber<int>(command, "--requests", options.requests, "To measure (default: 5)", 1, 1'000'000);
  AddNumber<int>(command, "--clients", options.clients, "Requests at a time (default: 1)", 1, 4096);
  AddNumber<float>(command, "--rate", options.rate,
                   "Send this many a second, at random, however slow the replies", 1e-3F, 1e5F)
      ->excludes("--clients");
  AddNumber<int>(command, "--warmup", options.warmup,
                 "Requests of each client that are not measured (default: 1)", 0, 1000);
  command.add_flag("--json", options.json, "Print the report as JSON");
  command.add_flag("--rank-alone")
      ->description("Time one rank with no server; add --help for its other flags");
  command.add_flag("--verify")
      ->description("Compare a layout with one device, with no server; add --help likewise");
  command.add_flag("--profile")
      ->description("List a step's kernels and their times, with no server; add --help likewise");
  command.add_flag("--self-test")
      ->description("Check and time the fused kernels, with no server; add --help likewise");
  AddConnectionFlags(command, flags.connection);
  command.footer(R"(Examples:
  tessera bench --size 1024x1024 --steps 30 --requests 10
  tessera bench --rate 2.5 --requests 200 --json
  tessera bench --model sdxl --model pony --clients 8 --requests 64
  tessera bench --size 512x512 --frames 49
  tessera bench --prompt "Once upon a time" --max-tokens 128 --clients 8 --requests 32
  tessera bench --rank-alone --model ./sdxl --random-weights --parallel cfg=2,patch=4
  tessera bench --verify --model ./ltx-video --random-weights --parallel tensor=2
  tessera bench --profile --model ./sdxl --random-weights --quantize fp8
  tessera bench --self-test --model ./sdxl --random-weights)");
  return [&] {
    return Bench(flags.connection,
                 {flags.request.Request(), flags.request.Completion(),
                  GivenFlag(command, kImageFlags), GivenFlag(command, kTextFlags), flags.models},
                 options);
  };
}

Action SetUpPlan(CLI::App& command, Flags& flags) {
  flags.plan.AddTo(command);
  command.footer(R"(Examples:
  tessera plan --gpus 2
  tessera plan --model ./sdxl --gpus 4 --memory 24 --link 20 --size 2048x2048 --json)");
  return [&] { return Plan(flags.plan.options()); };
}

Action SetUpStatus(CLI::App& command, Flags& flags) {
  AddModelNameFlag(command, flags, "The one to describe, with its samplers");
  command.add_flag("--all", flags.all,
                   "List every model, sampler, LoRA and embedding, one to a line");
  command.add_flag("--json", flags.json, "Print the same as JSON, with the whole lists");
  AddConnectionFlags(command, flags.connection);
  command.footer(R"(Examples:
  tessera status
  tessera status --all
  tessera status --server 127.0.0.1:50051 --retry-for 0 --json)");
  return [&] { return ShowStatus(flags.connection, flags.Model(), flags.json, flags.all); };
}

Action SetUpModels(CLI::App& command, Flags& flags) {
  command.add_flag("--json", flags.json, "Print the same as JSON");
  AddConnectionFlags(command, flags.connection);
  command.footer(R"(Examples:
  tessera models
  tessera models --server 127.0.0.1:50051 --json)");
  return [&] { return ShowModels(flags.connection, flags.json); };
}

bool NeedsLibTorch(const std::vector<std::string>& arguments) {
  const auto is_tool = [](const auto& word) {
    return word == "--rank-alone" || word == "--verify" || word == "--profile" ||
           word == "--self-test";
  };
  return !arguments.empty() && arguments[0] == "bench" && std::ranges::any_of(arguments, is_tool);
}

// The worker program takes over, with the flags.
[[noreturn]] void BecomeWorker(std::vector<std::string> arguments) {
  arguments[0] = Installation::OfThisProgram().worker();
  std::vector<char*> pointers(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) pointers[i] = arguments[i].data();
  execv(pointers[0], pointers.data());
  throw std::system_error(errno, std::generic_category(), "cannot start " + arguments[0]);
}

int Main(const std::vector<std::string>& arguments) {
  if (NeedsLibTorch(arguments)) BecomeWorker(arguments);
  CLI::App app("The client of a Tessera server.", "tessera");
  app.require_subcommand(1);
  Flags flags;
  std::map<const CLI::App*, Action> actions;
  const auto add = [&](const char* name, const char* help, Action (*set_up)(CLI::App&, Flags&)) {
    CLI::App* command = app.add_subcommand(name, help);
    actions[command] = set_up(*command, flags);
  };
  add("generate", "Make images or videos, and save them", SetUpGenerate);
  add("complete", "Continue a text", SetUpComplete);
  add("bench", "Measure latency, throughput and memory", SetUpBench);
  add("plan", "Compare the ways to split a model, and choose one", SetUpPlan);
  add("models", "List a server's models", SetUpModels);
  add("status", "Show a server's models, workers, queue and LoRAs", SetUpStatus);
  app.footer("`tessera SUBCOMMAND --help` has that command's flags, and examples.");

  const absl::StatusOr<bool> proceed = ParseCommandLine(app, arguments);
  if (absl::IsInvalidArgument(proceed.status())) {
    std::cerr << "tessera: " << proceed.status().message() << " (see --help)\n";
    return kUsageError;
  }

  absl::Status status = proceed.status();
  if (proceed.value_or(false)) {
    const CLI::App* command = app.get_subcommands().front();
    if (command->get_option_no_throw("--server") != nullptr) {
      WarnOfMistypedVariables(CurrentEnvironment());
    }
    status = actions.at(command)();
  }
  status.Update(FlushOutput());
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << "tessera: " << Explain(status) << '\n';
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
