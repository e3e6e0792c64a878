// The flags that name a model's files, for every program that opens one.
#pragma once

#include <string>
#include <vector>

#include "common/base/text.h"
#include "common/flags/command_line.h"
#include "common/model_files/model_files.h"

namespace tessera {

// `files.model` holds the default.
inline void AddModelFlags(CLI::App& app, ModelFiles& files) {
  const auto add = [&](const char* flag, std::string& target, const char* help) {
    const auto is_named = [](const std::string& name) {
      return name.empty() ? "must not be empty" : "";
    };
    return app.add_option(flag, target, help)->check(is_named)->type_name("MODEL");
  };
  add("--model", files.model,
      "A diffusers folder, a .safetensors file or ORG/NAME (default: the built-in postcard)");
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

}  // namespace tessera
