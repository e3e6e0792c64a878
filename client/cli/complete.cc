#include <unistd.h>

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>

#include "client/cli/commands.h"
#include "client/cli/printing.h"
#include "common/base/files.h"

namespace tessera::cli {

absl::Status Complete(const Client::Options& connection, const v1::CompleteRequest& request,
                      bool json) {
  std::string text;
  Json tokens = Json::array();
  const auto take = [&](const v1::Piece& piece) {
    text += piece.text();
    tokens.push_back(piece.token());
    if (!json) std::cout << piece.text();
    return FlushOutput();
  };
  const auto summary = Client(connection).Complete(request, {take, SayRetry});
  // For the shell's prompt. A pipe or a file gets the text and nothing else.
  if (!json && !text.empty() && !text.ends_with('\n') && isatty(STDOUT_FILENO) == 1) {
    std::cout << std::endl;
  }
  if (!summary.ok()) return summary.status();
  SayWarnings(*summary);
  std::cerr << ApproximationsLine(*summary);
  if (json) {
    const std::string ending = v1::Ending_Name(summary->ending());
    PrintJson({{"text", text},
               {"tokens", tokens},
               {"ending", absl::AsciiStrToLower(absl::StripPrefix(ending, "ENDING_"))},
               {"prompt_tokens", summary->prompt_tokens()},
               {"completion_tokens", summary->completion_tokens()},
               {"model", summary->model()},
               {"seed", summary->seed()},
               {"flops", summary->flops()},
               {"total_seconds", summary->total_seconds()},
               {"request_id", summary->request_id()},
               {"approximations", summary->approximations()},
               {"warnings", summary->warnings()}},
              kOneLine);
  }
  return absl::OkStatus();
}

}  // namespace tessera::cli
