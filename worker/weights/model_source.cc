#include "worker/weights/model_source.h"

#include "worker/weights/folder_source.h"
#include "worker/weights/input_file.h"
#include "worker/weights/model_error.h"

namespace tessera::weights {
namespace fs = std::filesystem;

std::optional<Config> ConfigBeside(const fs::path& file) {
  const fs::path beside = file.parent_path() / "config.json";
  if (!file.filename().string().starts_with(kComponentStem) || !IsListed(beside))
    return std::nullopt;
  return Config::Read(beside);
}

Component OpenComponentFolder(const fs::path& folder, bool random_weights, bool prefer_fp16) {
  if (!fs::is_directory(folder) || !IsListed(folder / "config.json")) {
    throw ModelError(folder, "is not the folder of a diffusers component, which has a config.json");
  }
  return {Config::Read(folder / "config.json"),
          random_weights ? Checkpoint::Random()
                         : Checkpoint::Of(WeightFiles::Find(folder, kComponentStem, prefer_fp16))};
}

Component OpenComponent(const std::string& location, bool random_weights, bool prefer_fp16) try {
  return OpenComponentFolder(Locate(location), random_weights, prefer_fp16);
} catch (const fs::filesystem_error& error) {
  throw ModelError(error.path1(), error.code().message());
}

}  // namespace tessera::weights
