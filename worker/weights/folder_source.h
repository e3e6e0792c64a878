#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "worker/weights/model_source.h"

namespace tessera::weights {

// A diffusers folder.
class FolderSource final : public ModelSource {
 public:
  FolderSource(std::filesystem::path root, bool random_weights, bool prefer_fp16);

  Config Index() const override;
  Config ReadConfig(const std::string& component) const override;
  std::shared_ptr<const Checkpoint> OpenWeights(const std::string& component) const override;
  std::filesystem::path TokenizerFolder(const std::string& component) const override;
  std::optional<Config> Defaults() const override;
  std::string PredictionOrigin() const override;

 private:
  std::filesystem::path FolderOf(const std::string& component) const;

  std::filesystem::path root_;
  bool random_weights_;
  bool prefer_fp16_;
};

// LocateModel, but throws ModelError, also for a dangling link.
std::filesystem::path Locate(const std::string& location, const std::string& fetch_flags = "");

}  // namespace tessera::weights
