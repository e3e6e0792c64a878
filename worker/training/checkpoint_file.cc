#include "worker/training/checkpoint_file.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "worker/training/errors.h"
#include "worker/training/report/streams.h"
#include "worker/weights/input_file.h"
#include "worker/weights/model_error.h"

namespace tessera::training {
namespace {

constexpr const char* kKeptKey = "kept";
// What some or all files of version 1 do not record.
constexpr std::string_view kLaterIdentity[] = {"--caption-dropout", "--random-weights",
                                               "prediction type"};

}  // namespace

CheckpointFile::CheckpointFile(const Options& options, const ProcessGroups& groups,
                               Trainer& trainer)
    : options_(options), groups_(groups), trainer_(trainer), is_kept_(options.is_checkpoint_named) {
  if (groups.leads()) draft_.emplace(options.checkpoint);
  const auto given = [](std::optional<int64_t> n) { return n ? absl::StrCat(*n) : ""; };
  identity_ = {{"--model", Require(options.files.Fingerprint())},
               {"--random-weights", options.files.random_weights ? "true" : "false"},
               {"prediction type", trainer.task().prediction_type()},
               {"--data", absl::StrCat(absl::Hex(trainer.task().data_digest()))},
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

void CheckpointFile::RequireSameRun(const SavedRun& saved) const {
  const std::string file = options_.checkpoint.string();
  const std::string afresh = absl::StrCat("to start again, move the file away or choose another ",
                                          options_.is_checkpoint_named ? "--checkpoint" : "--out");
  for (const auto& [name, value] : identity_) {
    if (!saved.metadata.contains(name)) {
      if (std::ranges::count(kLaterIdentity, name) > 0) continue;
      RefuseDamaged(file, "it does not record " + name);
    }
    const std::string& was = saved.metadata.at(name);
    if (was == value) continue;
    const bool is_digest = name == "--model" || name == "--data" || was.empty();
    Fail(file, ": is of a run with ", is_digest ? "another " + name : absl::StrCat(name, " ", was),
         "; to resume it, give the same; ", afresh);
  }

  const int64_t steps = std::ssize(saved.history.losses);
  if (steps > options_.steps) {
    Fail(file, ": is at step ", steps, ", past --steps ", options_.steps, "; ", afresh);
  }
  std::string changes;
  for (const auto& [name, value] : options_.LearningFlags()) {
    const auto was = saved.metadata.find(name);
    if (was == saved.metadata.end()) {
      if (options_.is_checkpoint_named) continue;
      Fail(file, ": does not record its ", name, "; to resume it, give --checkpoint ", file, "; ",
           afresh);
    }
    if (was->second == value) continue;
    if (steps == options_.steps && name != "--steps") {
      Fail(file, ": has taken all ", steps, " steps with ", name, " ", was->second,
           "; give the same, or more --steps; ", afresh);
    }
    absl::StrAppend(&changes, " ", name, " ", was->second);
  }
  // Only who names the file can be taken to mean that two runs are joined.
  if (!changes.empty() && !options_.is_checkpoint_named) {
    Fail(file, ": is of a run with", changes, "; to resume it, give the same, or --checkpoint ",
         file, " to go on with the new values; ", afresh);
  }
  if (!groups_.leads()) return;
  QueueLog(absl::StrCat("resuming after step ", steps, " from ", file,
                        changes.empty() ? "" : ", which had", changes));
}

void CheckpointFile::Resume() {
  const std::filesystem::path& file = options_.checkpoint;
  SavedRun saved;
  if (weights::IsListed(file)) saved = ReadCheckpoint(file, trainer_.task().initial_weights());
  saved_steps_ = std::ssize(saved.history.losses);
  const at::Tensor seen =
      groups_.Compare({static_cast<double>(saved_steps_), static_cast<double>(saved.checksum)});
  for (int64_t rank = 1; rank < seen.size(0); ++rank) {
    if (seen[rank].equal(seen[0])) continue;
    Fail(file.string(), ": rank ", rank, " has another copy (at step ",
         seen[rank][0].item<int64_t>(), ") than rank 0 (at step ", seen[0][0].item<int64_t>(),
         "); every host must see the same file, so copy rank 0's or put it on a shared disk");
  }
  if (saved_steps_ == 0) return;

  RequireSameRun(saved);
  is_kept_ = is_kept_ || saved.metadata[kKeptKey] != "false";
  try {
    for (const auto& [part, prefix] : kCheckpointPrefixes) {
      trainer_.optimizer().Load(
          part, *weights::Checkpoint::Of({.path = file, .tensors = saved.tensors},
                                         weights::Prefixed(prefix, weights::DiffusersNaming)));
    }
  } catch (const weights::ModelError& error) {
    RefuseDamaged(file, error.what());
  }
  // Another dtype's scale of 1 would let fp16's gradients underflow.
  if (saved.history.loss_scale == 1 && saved.metadata["--dtype"] != "fp16") {
    saved.history.loss_scale = trainer_.history().loss_scale;
  }
  trainer_.ContinueFrom(std::move(saved.history));
}

void CheckpointFile::Reserve(int64_t bytes) {
  reserved_bytes_ = bytes;
  if (draft_) draft_->Reserve(bytes);
}

std::optional<std::string> CheckpointFile::Save(bool is_last) {
  SavedRun run = {.history = trainer_.history(), .metadata = identity_};
  run.metadata.merge(options_.LearningFlags());
  run.metadata[kKeptKey] = is_kept_ ? "true" : "false";
  for (const auto& [part, prefix] : kCheckpointPrefixes) {
    for (const auto& [name, tensor] : part == Optimizer::Part::kWeights
                                          ? trainer_.ExportWeights()
                                          : trainer_.optimizer().Export(part)) {
      run.tensors[prefix + name] = tensor;
    }
  }
  std::optional<std::string> failure;
  if (groups_.leads()) {
    try {
      WriteCheckpoint(*draft_, std::move(run));
      saved_steps_ = trainer_.steps_done();
      draft_.reset();
      // Steps that could not be saved are not worth taking.
      if (!is_last) draft_.emplace(options_.checkpoint).Reserve(reserved_bytes_);
    } catch (const weights::WriteError& error) {
      draft_.reset();
      failure = error.what();
      if (saved_steps_ > 0) absl::StrAppend(&*failure, "; it holds step ", saved_steps_);
    }
  }
  // Also so that no rank counts the writing as part of its next step.
  const bool has_failed = groups_.Compare({failure ? 1.0 : 0.0}).any().item<bool>();
  if (has_failed && !failure) return "rank 0 cannot write " + options_.checkpoint.string();
  return failure;
}

void CheckpointFile::Finish() const {
  if (groups_.leads() && !is_kept_) std::filesystem::remove(options_.checkpoint);
}

}  // namespace tessera::training
