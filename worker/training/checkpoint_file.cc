#include "worker/training/checkpoint_file.h"

#include <utility>

#include <absl/strings/numbers.h>

#include "worker/training/errors.h"
#include "worker/weights/mapped_file.h"
#include "worker/weights/safetensors_writer.h"
#include "worker/weights/stored_tensor.h"

namespace tessera::training {
namespace {

using Part = Optimizer::Part;

constexpr const char* kFormatKey = "tessera_checkpoint";
constexpr const char* kFormatVersion = "1";
constexpr const char* kLosses = "losses";
constexpr const char* kLossScale = "loss_scale";
constexpr std::pair<Part, const char*> kPrefixes[] = {{Part::kWeights, "weights/"},
                                                      {Part::kFirstMoment, "first_moment/"},
                                                      {Part::kSecondMoment, "second_moment/"}};

}  // namespace

CheckpointFile::CheckpointFile(const Options& options, const Team& team, Trainer& trainer)
    : options_(options), team_(team), trainer_(trainer) {
  const auto given = [](std::optional<int64_t> n) { return n ? absl::StrCat(*n) : ""; };
  identity_ = {{"--model", Require(options.files.Fingerprint())},
               {"--data", absl::StrCat(absl::Hex(trainer.lesson().data_digest()))},
               {"--seed", absl::StrCat(options.seed)},
               {"--batch", absl::StrCat(options.batch)},
               {"--caption-dropout", absl::StrCat(options.caption_dropout)},
               {"--lora-rank", absl::StrCat(options.lora.rank)},
               {"--lora-layers", options.lora.every_layer ? "all" : "attention"},
               {"--size", ""},
               {"--width", given(options.text.width)},
               {"--depth", given(options.text.depth)},
               {"--heads", given(options.text.heads)},
               {"--sequence", given(options.text.sequence)}};
  for (const auto [height, width] : options.sizes) {
    absl::StrAppend(&identity_["--size"], identity_["--size"].empty() ? "" : ",", width, "x",
                    height);
  }
}

void CheckpointFile::Resume() const {
  const std::string flag = "--checkpoint " + options_.checkpoint.string() + ": ";
  weights::WeightFiles file = {.path = options_.checkpoint};
  std::map<std::string, std::string> metadata;
  const bool is_there = weights::IsListed(file.path);
  if (is_there) file.tensors = weights::MapSafetensors(file.path, &metadata);
  const int64_t steps = file.tensors.contains(kLosses) ? file.tensors[kLosses].numel() : 0;
  const at::Tensor everywhere = team_.Compare({static_cast<double>(steps)});
  if (!everywhere.eq(steps).all().item<bool>()) Fail(flag, "must be the same file for every host");
  if (!is_there) return;

  if (metadata[kFormatKey].empty()) Fail(flag, "is no checkpoint of tessera-train's");
  if (metadata[kFormatKey] != kFormatVersion) {
    Fail(flag, "has format ", metadata[kFormatKey], ", and this version reads ", kFormatVersion);
  }
  for (const auto& [name, value] : identity_) {
    if (metadata[name] == value) continue;
    const bool is_digest = name == "--model" || name == "--data" || metadata[name].empty();
    Fail(flag, "is of a run with ", is_digest ? "another " + name : name + " " + metadata[name],
         "; give the same, or remove the file to start again");
  }
  if (steps > options_.steps) Fail(flag, "is at step ", steps, ", past --steps ", options_.steps);
  History history;
  if (steps == 0 || !absl::SimpleAtod(metadata[kLossScale], &history.loss_scale)) {
    Fail(flag, "is damaged; remove it to start again");
  }
  const at::Tensor losses = weights::Load(file.tensors[kLosses]).to(at::kFloat);
  history.losses.assign(losses.const_data_ptr<float>(), losses.const_data_ptr<float>() + steps);
  for (const auto& [part, prefix] : kPrefixes) {
    trainer_.optimizer().Load(
        part, *weights::Checkpoint::Of(file, weights::Prefixed(prefix, weights::DiffusersNaming)));
  }
  trainer_.ContinueFrom(std::move(history));
}

void CheckpointFile::Save() const {
  weights::TensorMap tensors = {{kLosses, at::tensor(trainer_.history().losses)}};
  for (const auto& [part, prefix] : kPrefixes) {
    for (const auto& [name, tensor] :
         part == Part::kWeights ? trainer_.ExportWeights() : trainer_.optimizer().Export(part)) {
      tensors[prefix + name] = tensor;
    }
  }
  std::map<std::string, std::string> metadata = identity_;
  metadata[kFormatKey] = kFormatVersion;
  metadata[kLossScale] = absl::StrCat(static_cast<int64_t>(trainer_.history().loss_scale));
  if (team_.leads()) weights::WriteSafetensors(options_.checkpoint, tensors, metadata);
  team_.Compare({0});  // So that no rank counts the writing as part of its next step.
}

}  // namespace tessera::training
