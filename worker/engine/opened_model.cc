#include "worker/engine/opened_model.h"

#include <stdexcept>

#include <absl/strings/str_cat.h>

#include "common/model_files/model_catalog.h"
#include "worker/engine/model_choices.h"
#include "worker/weights/model_error.h"

namespace tessera::engine {

OpenedModel::OpenedModel(const Setup& served, const std::string& name) : setup_(served) {
  const absl::StatusOr<CatalogEntry> entry = FindModel(served.files, name);
  if (!entry.ok()) throw std::invalid_argument(std::string(entry.status().message()));
  const bool prefer_fp16 = served.dtype == Dtype::kFp16;
  const auto open = [&](const ModelFiles& files) {
    log_ = std::make_unique<weights::FileLog>();
    spec_ = tasks::OpenModel(files, prefer_fp16);
    setup_.files = files;
  };
  try {
    open(entry->files);
  } catch (const weights::ModelError&) {
    log_.reset();  // The files of the trials are not the model's.
    open(FittingOf(entry->files, prefer_fp16));
  }
  setup_ = WithModelsDtype(setup_, spec_);
  if (setup_.layout.partition != "uniform") setup_.layout.partition = Layout().partition;
}

ModelFiles OpenedModel::FittingOf(const ModelFiles& all, bool prefer_fp16) {
  ModelFiles bare = all;
  bare.controlnets.clear();
  bare.lora_dir = bare.refiner = bare.ip_adapter = bare.image_encoder = "";
  tasks::OpenModel(bare, prefer_fp16);  // Any fault here is the model's own.

  ModelFiles fitting = bare;
  const auto try_with = [&](const std::string& flag, const std::function<void(ModelFiles&)>& add) {
    ModelFiles trial = bare;
    add(trial);
    try {
      tasks::OpenModel(trial, prefer_fp16);
      add(fitting);
    } catch (const weights::ModelError& error) {
      misfits_.push_back(absl::StrCat(flag, ": ", error.what()));
    }
  };
  for (const auto& control : all.controlnets) {
    try_with("--controlnet " + control.first,
             [&](ModelFiles& files) { files.controlnets.insert(control); });
  }
  if (!all.lora_dir.empty())
    try_with("--lora-dir", [&](ModelFiles& files) { files.lora_dir = all.lora_dir; });
  if (!all.refiner.empty())
    try_with("--refiner", [&](ModelFiles& files) { files.refiner = all.refiner; });
  if (!all.ip_adapter.empty()) {
    try_with("--ip-adapter", [&](ModelFiles& files) {
      files.ip_adapter = all.ip_adapter;
      files.image_encoder = all.image_encoder;
    });
  }
  return fitting;
}

}  // namespace tessera::engine
