#include "worker/models/transformer_file.h"

#include <algorithm>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "common/model_files/model_location.h"
#include "worker/models/vae/vae_file.h"
#include "worker/weights/folder_source.h"
#include "worker/weights/input_file.h"
#include "worker/weights/model_error.h"

namespace tessera::models {

using weights::Checkpoint;
using weights::Config;
using weights::FolderSource;
using weights::IsListed;
using weights::ModelError;
using weights::ModelSource;
using weights::Naming;
using weights::ShellWord;
using weights::StoredName;
using weights::WeightFiles;

namespace {

namespace fs = std::filesystem;

using Description = TransformerFile::Description;

std::vector<StoredName> OwnName(const std::string& name) { return {{name}}; }

// Some files rename only a part of their tensors.
Naming OrOwnName(Naming naming) {
  return [naming = std::move(naming)](const std::string& name) {
    std::vector<StoredName> names = naming(name);
    names.push_back({name});
    return names;
  };
}

// The command that fetches what a file lacks, and not its repository's own transformer.
std::string FetchCommand(const fs::path& file, const std::string& model_config) {
  return absl::StrCat("`./run fetch ", ShellWord(file),
                      model_config.empty() ? "" : " --model-config ", model_config, "`");
}

fs::path LocateOtherParts(const fs::path& file, const Description& description,
                          const std::string& model_config) {
  if (!model_config.empty())
    return weights::Locate(model_config, ShellWord(file) + " --model-config");
  if (description.repositories.size() > 1) {
    throw ModelError(file, absl::StrCat("is a transformer of ", description.family,
                                        ", and neither its tensors nor its name tell whether it is "
                                        "distilled: pass --model-config ",
                                        absl::StrJoin(description.repositories, " or ")));
  }
  const std::string& repository = description.repositories.at(0);
  const absl::StatusOr<fs::path> base = LocateModel(repository);
  if (base.ok() && IsListed(*base / "model_index.json")) return *base;
  throw ModelError(
      file, absl::StrCat("a single file of ", description.family, " needs the other parts of ",
                         repository, ": run ", FetchCommand(file, ""), ", or pass --model-config"));
}

bool HasSafetensors(const fs::path& folder) {
  std::error_code missing;
  return std::ranges::any_of(fs::directory_iterator(folder, missing), [](const auto& entry) {
    return entry.path().extension() == ".safetensors";
  });
}

class TransformerFileSource final : public ModelSource {
 public:
  TransformerFileSource(WeightFiles file, const std::string& prefix, Naming naming,
                        Description description, Options options)
      : file_(std::move(file)),
        naming_(std::move(naming)),
        description_(std::move(description)),
        options_(std::move(options)),
        root_(LocateOtherParts(file_.path, description_, options_.model_config)),
        base_(root_, options_.random_weights, options_.prefer_fp16),
        transformer_(TensorsOfTransformer(prefix)) {
    RequireFittingConfiguration();
  }

  Config Index() const override { return base_.Index(); }

  Config ReadConfig(const std::string& component) const override {
    Config config = base_.ReadConfig(component);
    if (component != "transformer") return config;
    for (const auto& [key, count] : description_.block_counts) {
      if (count > 0) config = config.With(key, std::to_string(count));
    }
    return config;
  }

  std::shared_ptr<const Checkpoint> OpenWeights(const std::string& component) const override {
    if (options_.random_weights) return Checkpoint::Random();
    if (component == "transformer") return Checkpoint::Of(transformer_, naming_);
    if (component == "vae") {
      if (auto vae = EmbeddedVae(file_, ReadConfig(component))) return vae;
    }
    for (const auto& [prefix, encoder] : description_.text_encoders) {
      if (encoder == component && file_.HasUnder(prefix))
        return Checkpoint::Under(file_, prefix, weights::DiffusersNaming);
    }
    const std::optional<std::string> repository = CachedRepositoryOf(root_);
    if (repository && !HasSafetensors(root_ / component)) {
      throw ModelError(root_ / component,
                       "has no weights: run " + FetchCommand(file_.path, *repository));
    }
    return base_.OpenWeights(component);
  }

  fs::path TokenizerFolder(const std::string& component) const override {
    return base_.TokenizerFolder(component);
  }
  std::optional<Config> Defaults() const override { return base_.Defaults(); }
  std::string PredictionOrigin() const override { return base_.PredictionOrigin(); }

 private:
  // A network of no known part would otherwise give way to the repository's without a word.
  WeightFiles TensorsOfTransformer(const std::string& prefix) const {
    std::vector<std::string> parts(kEmbeddedVaePrefixes.begin(), kEmbeddedVaePrefixes.end());
    for (const auto& [part, encoder] : description_.text_encoders) parts.push_back(part);
    WeightFiles transformer = {.path = file_.path};
    for (const auto& entry : file_.tensors) {
      const auto has_entry = [&](const std::string& part) { return entry.first.starts_with(part); };
      if (std::ranges::any_of(parts, has_entry)) continue;
      if (has_entry(prefix) && !has_entry("text_encoders.")) {
        transformer.tensors.insert(entry);
      } else if (entry.second.dim() > 1) {
        throw ModelError(file_.path, absl::StrCat(entry.first, " belongs to no known part of ",
                                                  description_.family, ", which lie under ",
                                                  absl::StrJoin(parts, ", "),
                                                  ": use a file of the transformer alone"));
      }
    }
    return transformer;
  }

  void RequireFittingConfiguration() const {
    const std::string what = absl::StrCat("is a transformer of ", description_.family);
    const std::string& expected = description_.transformer_class;
    if (!Index().Has("transformer") ||
        ReadConfig("transformer").Get("_class_name", expected) != expected) {
      throw ModelError(file_.path, absl::StrCat(what, ", but --model-config describes a ",
                                                Index().Get<std::string>("_class_name")));
    }
    const Config config = ReadConfig("transformer");
    const auto refuse = [&](const std::string& key, const auto& ours, const auto& theirs) {
      throw ModelError(file_.path,
                       absl::StrCat(what, " with ", key, " ", ours, ", but ",
                                    (root_ / "transformer/config.json").string(), " has ", theirs,
                                    ": pass the --model-config that it was trained with"));
    };
    for (const auto& [key, width] : description_.widths) {
      if (width > 0 && config.Get(key, width) != width) refuse(key, width, config.Get(key, width));
    }
    // The schedule and the defaults go with it, so it is not merely amended.
    if (const auto embeds = description_.guidance_embeds;
        embeds && config.Get("guidance_embeds", *embeds) != *embeds)
      refuse("guidance_embeds", *embeds ? "true" : "false", *embeds ? "false" : "true");
  }

  WeightFiles file_;
  Naming naming_;
  Description description_;
  Options options_;
  fs::path root_;
  FolderSource base_;
  WeightFiles transformer_;
};

}  // namespace

TransformerFile::TransformerFile(WeightFiles file, std::string prefix, Naming naming)
    : file_(std::move(file)),
      prefix_(std::move(prefix)),
      naming_(weights::Prefixed(prefix_, std::move(naming))) {}

std::optional<TransformerFile> TransformerFile::Find(const WeightFiles& file,
                                                     const Naming& original_naming,
                                                     const std::vector<std::string>& marks) {
  for (const char* prefix : {"model.diffusion_model.", ""}) {
    for (const Naming& naming : {Naming(OwnName), OrOwnName(original_naming)}) {
      TransformerFile found(file, prefix, naming);
      if (std::ranges::all_of(marks, [&](const std::string& mark) { return found.Has(mark); }))
        return found;
    }
  }
  return std::nullopt;
}

at::Tensor TransformerFile::TensorOf(const std::string& parameter) const {
  for (const StoredName& name : naming_(parameter)) {
    if (file_.tensors.contains(name.key)) return file_.tensors.at(name.key);
  }
  return {};
}

int64_t TransformerFile::Columns(const std::string& parameter) const {
  const at::Tensor matrix = TensorOf(parameter);
  return matrix.defined() && matrix.dim() == 2 ? matrix.size(1) : 0;
}

int64_t TransformerFile::CountBlocks(const std::string& list,
                                     const std::string& original_list) const {
  int64_t count = 0;
  while (file_.HasUnder(absl::StrCat(prefix_, list, ".", count, ".")) ||
         file_.HasUnder(absl::StrCat(prefix_, original_list, ".", count, ".")))
    ++count;
  return count;
}

std::vector<std::string> TransformerFile::DistilledOrBase(const std::string& distilled_word,
                                                          const std::string& base_word,
                                                          const std::string& distilled,
                                                          const std::string& base) const {
  std::string name = absl::AsciiStrToLower(file_.path.stem().string());
  std::erase_if(name, [](char letter) { return !absl::ascii_isalpha(letter); });
  if (absl::StrContains(name, base_word)) return {base};
  if (absl::StrContains(name, distilled_word) && !absl::StrContains(name, "base"))
    return {distilled};
  return {distilled, base};
}

SourcePtr TransformerFile::Open(const Description& description,
                                const ModelSource::Options& options) const {
  return std::make_unique<TransformerFileSource>(file_, prefix_, naming_, description, options);
}

}  // namespace tessera::models
