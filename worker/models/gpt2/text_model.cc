#include "worker/models/gpt2/text_model.h"

#include <filesystem>
#include <utility>

#include "worker/models/layers/blocks.h"
#include "worker/weights/folder_source.h"
#include "worker/weights/input_file.h"

namespace tessera::models {

bool IsTextModel(const ModelFiles& files) {
  const std::filesystem::path folder = weights::Locate(files.model);
  return std::filesystem::is_directory(folder) && !weights::IsListed(folder / "model_index.json") &&
         weights::IsListed(folder / "config.json") &&
         Config::Read(folder / "config.json").Has("model_type");
}

TextModel OpenTextModel(const ModelFiles& files, bool prefer_fp16) {
  const std::filesystem::path folder = weights::Locate(files.model);
  const Config config = Config::Read(folder / "config.json");
  TextModel model = {.spec = Gpt2Spec::Read(config),
                     .tokenizer = std::make_shared<Gpt2Tokenizer>(folder),
                     .architecture = config.Fingerprint()};
  for (const auto& [flag, is_given] : {std::pair("--vae", !files.vae.empty()),
                                       {"--model-config", !files.model_config.empty()},
                                       {"--refiner", !files.refiner.empty()},
                                       {"--ip-adapter", !files.ip_adapter.empty()},
                                       {"--image-encoder", !files.image_encoder.empty()},
                                       {"--controlnet", !files.controlnets.empty()},
                                       {"--lora-dir", !files.lora_dir.empty()}}) {
    if (is_given) config.Refuse("model_type", std::string("takes no ") + flag);
  }
  CheckVocabulary(config, model.spec.vocabulary, model.tokenizer->largest_id());
  model.weights = files.random_weights
                      ? weights::Checkpoint::Random()
                      : weights::Checkpoint::Of(
                            weights::WeightFiles::Find(folder, "model", prefer_fp16), Gpt2Naming);
  const Weights embedding(model.weights, at::kMeta);
  embedding.Get(kGpt2Embedding, {model.spec.vocabulary, model.spec.channels});
  model.network = DescribeGpt2(model.spec);
  model.network.first_stage_parameters = embedding.parameters_read();
  model.shapes = nn::Measure(model.network, model.weights);
  model.shapes.insert(*embedding.shapes_read().begin());
  return model;
}

}  // namespace tessera::models
