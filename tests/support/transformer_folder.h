#pragma once

#include <filesystem>
#include <string>

#include <absl/strings/str_cat.h>

#include "common/model_files/model_files.h"
#include "tests/support/files.h"

namespace tessera::testing {

// The configuration of a flow-matching transformer, for random weights.
class TransformerFolder {
 public:
  explicit TransformerFolder(const std::string& pipeline) {
    Write("model_index.json", absl::StrCat(R"({"_class_name": ")", pipeline, R"("})"));
    Write("scheduler/scheduler_config.json",
          R"({"_class_name": "FlowMatchEulerDiscreteScheduler"})");
  }

  void Write(const std::string& file, const std::string& json) const {
    std::filesystem::create_directories((folder_ / file).parent_path());
    WriteFile(folder_ / file, json);
  }
  void AddT5(const std::string& suffix) const {
    const std::string config = "text_encoder" + suffix + "/config.json";
    Write(config, ReadFile(kTestData / "text/t5_gated.json"));
    ReplaceInFile(folder_ / config, "\"vocab_size\":16", "\"vocab_size\":1000");
    std::filesystem::copy(kTestData / "text/t5", folder_ / ("tokenizer" + suffix));
  }
  void AddClip() const {
    Write("text_encoder/config.json", ReadFile(kPostcard / "text_encoder/config.json"));
    std::filesystem::copy(kPostcard / "tokenizer", folder_ / "tokenizer");
  }
  void AddQwen() const {
    Write("text_encoder/config.json",
          R"({"vocab_size": 2000, "hidden_size": 32, "num_hidden_layers": 28, "head_dim": 16,
              "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2})");
    for (const std::string file : {"vocab.json", "merges.txt"})
      Write("tokenizer/" + file, ReadFile(kTestData / "text/gpt2" / file));
    Write("tokenizer/tokenizer_config.json",
          R"({"added_tokens_decoder": {"1997": {"content": "<|endoftext|>"},
              "1998": {"content": "<|im_start|>"}, "1999": {"content": "<|im_end|>"}}})");
  }
  void AddImageVae(const std::string& name) const {
    Write("vae/config.json", ReadFile(kPostcard / "vae/config.json"));
    ReplaceInFile(folder_ / "vae/config.json", "AutoencoderKL", name);
  }

  ModelFiles files() const { return {.model = folder_.path(), .random_weights = true}; }

 private:
  ScratchFolder folder_;
};

}  // namespace tessera::testing
