#include "common/flags/model_flags.h"

#include <filesystem>
#include <string>
#include <vector>

#include "common/base/text.h"
#include "common/flags/model_argument.h"
#include "common/model_files/model_folder.h"
#include "common/model_files/model_location.h"

namespace tessera {
namespace {

std::string RefuseEmptyValue(const std::string& value) {
  return value.empty() ? "must not be empty" : "";
}

// Whether the files are sound is for whoever opens them to say.
void RequireModelIsThere(const std::string& location, const std::string& given) {
  ValueOrThrow(LocateModel(location), given == location ? "--model" : "--model " + OneLine(given));
}

ModelFiles ReadModelArgument(const std::string& text) {
  constexpr size_t kLongestName = 512;
  const auto [name, location] = ModelArgument::Parse(text);
  if (location.empty() || name.size() > kLongestName || OneLine(name) != name) {
    throw CLI::ValidationError("--model " + OneLine(text),
                               "must be MODEL or NAME=MODEL, with a name of one short line");
  }
  if (!name.empty()) RequireModelIsThere(location, text);
  return {.model = location, .name = name};
}

// Requests choose by it, so it must outlast a change of the files.
void SettleModelName(ModelFiles& files) {
  RequireModelIsThere(files.model, files.model);
  files.name = OneLine(files.DisplayName());
}

void ReadModelArguments(const std::vector<std::string>& texts, ModelFiles& files) {
  const ModelFiles first = ReadModelArgument(texts[0]);
  files.model = first.model;
  files.name = first.name;
  if (texts.size() > 1) SettleModelName(files);
  for (size_t i = 1; i < texts.size(); ++i) {
    ModelFiles other = ReadModelArgument(texts[i]);
    SettleModelName(other);
    if (other.name == files.name || !files.other_models.emplace(other.name, other.model).second) {
      throw CLI::ValidationError(
          "--model " + OneLine(texts[i]),
          "another model is called " + other.name + " too; give each its own name, as NAME=MODEL");
    }
  }
}

void AddModelFlag(CLI::App& app, const std::function<void(const std::vector<std::string>&)>& read,
                  const std::string& more_help) {
  app.add_option_function<std::vector<std::string>>(
         "--model", read,
         "A diffusers folder, a .safetensors file or ORG/NAME (default: the built-in postcard)" +
             more_help)
      ->check(RefuseEmptyValue)
      ->type_name(kModelArgumentType)
      ->expected(1)
      ->take_all()
      ->allow_extra_args(false);
}

void AddModelFolderFlag(CLI::App& app, ModelFiles& files) {
  const auto read = [&files](const std::string& folder) {
    std::error_code error;
    const std::filesystem::directory_iterator readable(folder, error);
    if (error) throw CLI::ValidationError("--model-dir " + folder, error.message());
    if (IsModelFolder(folder)) {
      throw CLI::ValidationError("--model-dir " + folder,
                                 "is one model, not a folder of them: give it as --model");
    }
    files.model_dir = folder;
    SettleModelName(files);  // CLI11 reads flags in the order of their definitions.
  };
  app.add_option_function<std::string>(
         "--model-dir", read,
         "Requests may also name the models here, which are loaded when they do. The default "
         "stays the first --model, or postcard")
      ->check(RefuseEmptyValue)
      ->type_name("DIR");
}

void AddModelPartFlags(CLI::App& app, ModelFiles& files) {
  const auto add = [&](const char* flag, std::string& target, const char* help) {
    return app.add_option(flag, target, help)->check(RefuseEmptyValue)->type_name("MODEL");
  };
  add("--model-config", files.model_config,
      "For a single file: its configuration (default: its base model's)");
  add("--vae", files.vae, "In place of the model's own");
  add("--refiner", files.refiner, "SDXL's refiner, for requests with refiner_start");
  add("--ip-adapter", files.ip_adapter, "For SD and SDXL: lets requests give reference images");
  add("--image-encoder", files.image_encoder,
      "The IP-Adapter's CLIP (default: the folder image_encoder beside it)");
  add("--lora-dir", files.lora_dir, "Requests may name the LoRAs here")->type_name("DIR");
  const auto read_controlnets = [&files](const std::vector<std::string>& entries) {
    for (const std::string& entry : entries) {
      const size_t equals = entry.find('=');
      const std::string name = entry.substr(0, equals);
      if (equals == std::string::npos || name.empty() || equals + 1 == entry.size() ||
          OneLine(name) != name ||
          !files.controlnets.emplace(name, entry.substr(equals + 1)).second) {
        throw CLI::ValidationError("--controlnet " + entry,
                                   "must be NAME=DIR or NAME=FILE, with a name of its own");
      }
    }
  };
  app.add_option_function<std::vector<std::string>>("--controlnet", read_controlnets,
                                                    "One that requests may name; repeatable")
      ->type_name("NAME=MODEL")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_flag("--random-weights", files.random_weights,
               "Build the model from its configuration alone, to time it");
}

}  // namespace

void AddModelFlags(CLI::App& app, ModelFiles& files) {
  const auto read = [&files](const std::vector<std::string>& texts) {
    if (texts.size() > 1) {
      throw CLI::ValidationError(
          "--model", absl::StrCat("is given ", texts.size(),
                                  " times, but only a server takes several models; give one"));
    }
    ReadModelArguments(texts, files);
  };
  AddModelFlag(app, read, "");
  AddModelPartFlags(app, files);
}

void AddServedModelFlags(CLI::App& app, ModelFiles& files) {
  AddModelFlag(
      app, [&files](const std::vector<std::string>& texts) { ReadModelArguments(texts, files); },
      ". Repeatable: requests choose by NAME, and the first is the default");
  AddModelFolderFlag(app, files);
  AddModelPartFlags(app, files);
}

}  // namespace tessera
