// Asks a Tessera server for an image, shows the progress, and saves it.
#include <fstream>
#include <iostream>
#include <string>

#include <tessera/client.h>

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: paint HOST:PORT PROMPT FILE.png\n";
    return 2;
  }
  tessera::Client::Options options;
  options.address = argv[1];
  const tessera::Client client(options);

  tessera::v1::GenerateRequest request;
  request.set_prompt(argv[2]);
  request.set_seed(1);
  request.set_steps(8);

  tessera::Client::Callbacks callbacks;
  callbacks.on_progress = [](const tessera::v1::Progress& progress) {
    std::cout << "step " << progress.completed_steps() << " of " << progress.total_steps() << '\n';
  };
  callbacks.on_image = [&](const tessera::v1::Image& /*image*/, const std::string& png) {
    std::ofstream file(argv[3], std::ios::binary);
    if (file << png << std::flush) return absl::OkStatus();
    return absl::FailedPreconditionError(std::string("cannot write ") + argv[3]);
  };

  const absl::StatusOr<tessera::v1::Summary> summary = client.Generate(request, callbacks);
  if (!summary.ok()) {
    std::cerr << summary.status() << '\n';
    return 1;
  }
  std::cout << "wrote " << argv[3] << " in " << summary->total_seconds() << " s\n";
  return 0;
}
