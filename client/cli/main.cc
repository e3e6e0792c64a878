// tessera: the command-line client.
#include <exception>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "client/cli/commands.h"
#include "common/command_line.h"

namespace tessera::cli {
namespace {

constexpr int kUsageError = 2;

// The flags that say what to make. Whether a value is in range is for the server to say.
class RequestFlags {
 public:
  void AddTo(CLI::App& command) {
    command.add_option("--server", server_, "Default: " + server_)->type_name("HOST:PORT");
    command.add_option("--prompt", prompt_, "What to paint");
    AddText(command, "--negative-prompt", negative_prompt_, "What to steer away from");
    AddNumber<uint64_t>(command, "--seed", seed_, "Of the first picture (default: random)");
    AddNumber<int32_t>(command, "--steps", steps_, "Default: the model's");
    AddNumber<float>(command, "--guidance", guidance_, "1 or less is none (default: the model's)");
    command
        .add_option_function<std::string>(
            "--size", [this](const std::string& text) { ReadSize(text); }, "Default: the model's")
        ->type_name("WxH");
    AddNumber<int32_t>(command, "--count", count_, "How many pictures (default: 1)");
    AddText(command, "--scheduler", scheduler_, "Default: the model's")->type_name("NAME");
  }

  const std::string& server() const { return server_; }

  v1::GenerateRequest Request() const {
    v1::GenerateRequest request = size_;
    request.set_prompt(prompt_);
    if (negative_prompt_) request.set_negative_prompt(*negative_prompt_);
    if (seed_) request.set_seed(*seed_);
    if (steps_) request.set_steps(*steps_);
    if (guidance_) request.set_guidance(*guidance_);
    if (count_) request.set_count(*count_);
    if (scheduler_) request.set_scheduler(*scheduler_);
    return request;
  }

 private:
  void ReadSize(const std::string& text) {
    const std::vector<std::string> sides =
        absl::StrSplit(absl::StrReplaceAll(text, {{"X", "x"}, {"×", "x"}}), 'x');
    int32_t width = 0;
    int32_t height = 0;
    if (sides.size() != 2 || !absl::SimpleAtoi(sides[0], &width) ||
        !absl::SimpleAtoi(sides[1], &height)) {
      throw CLI::ValidationError("--size " + text, "must be WIDTHxHEIGHT, as in 1024x768");
    }
    size_.set_width(width);
    size_.set_height(height);
  }

  std::string server_ = "127.0.0.1:50051";
  std::string prompt_;
  std::optional<std::string> negative_prompt_, scheduler_;
  std::optional<uint64_t> seed_;
  std::optional<int32_t> steps_, count_;
  std::optional<float> guidance_;
  v1::GenerateRequest size_;
};

int Main(const std::vector<std::string>& arguments) {
  CLI::App app("The client of a Tessera server.", "tessera");
  app.require_subcommand(1);
  RequestFlags flags;

  CLI::App& generate = *app.add_subcommand("generate", "Make pictures and save them");
  flags.AddTo(generate);
  std::string out = "out.png";
  generate.add_option("--out", out, "%03d stands for the picture's index (default: out.png)")
      ->type_name("FILE");
  generate.footer(R"(Examples:
  tessera generate --prompt "purple mountains at sunset"
  tessera generate --prompt "blue sea at night" --size 384x256 --count 4 --out sea-%03d.png)");

  CLI::App& bench = *app.add_subcommand("bench", "Measure step time, latency and memory");
  flags.AddTo(bench);
  BenchOptions bench_options;
  AddNumber<int>(bench, "--requests", bench_options.requests, "To measure (default: 5)", 1,
                 1'000'000);
  AddNumber<int>(bench, "--clients", bench_options.clients, "Requests at a time (default: 1)", 1,
                 1024);
  AddNumber<int>(bench, "--warmup", bench_options.warmup,
                 "Requests of each client that are not measured (default: 1)", 0, 1000);
  bench.add_flag("--json", bench_options.json, "Print the report as JSON");
  bench.footer("Example:\n  tessera bench --size 1024x1024 --steps 30 --requests 10");

  const absl::StatusOr<bool> proceed = ParseCommandLine(app, arguments);
  if (!proceed.ok()) {
    std::cerr << "tessera: " << proceed.status().message() << " (see --help)\n";
    return kUsageError;
  }
  if (!*proceed) return EXIT_SUCCESS;

  const Client client(flags.server());
  const absl::Status status = generate.parsed() ? Generate(client, flags.Request(), out)
                                                : Bench(client, flags.Request(), bench_options);
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << "tessera: " << status << '\n';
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
