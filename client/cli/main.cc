// tessera: the command-line client.
#include <unistd.h>

#include <algorithm>
#include <exception>
#include <iostream>
#include <string>
#include <system_error>
#include <vector>

#include "client/cli/commands.h"
#include "client/cli/connection_flags.h"
#include "client/cli/plan_flags.h"
#include "client/cli/request_flags.h"
#include "common/installation.h"

namespace tessera::cli {
namespace {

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
                  "A .png, .jpg or .webp; %03d is the picture's number (default: out.png)")
      ->type_name("FILE");
  AddText(generate, "--prompts", generate_options.prompts, "A text file with one prompt to a line")
      ->type_name("FILE")
      ->excludes("--prompt", "--preview");
  AddNumber<int>(generate, "--concurrency", generate_options.concurrency,
                 "Prompts at a time (default: 16)", 1, 1024)
      ->needs("--prompts");
  generate.footer(R"(Examples:
  tessera generate --prompt "purple mountains at sunset"
  tessera generate --prompt "blue sea at night" --size 384x256 --count 4 --out sea-%03d.png
  tessera generate --prompt "snow" --image photo.jpg --strength 0.6 --lora ink:0.8 --out snow.jpg
  tessera generate --prompts prompts.txt --seed 1 --out %03d.webp)");

  CLI::App& bench = *app.add_subcommand("bench", "Measure step time, latency and memory");
  flags.AddTo(bench);
  flags.AddFormatTo(bench);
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
