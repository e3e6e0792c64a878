#include "worker/training/checkpoint_format.h"

#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <string_view>
#include <system_error>

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "worker/training/errors.h"
#include "worker/weights/model_error.h"
#include "worker/weights/safetensors_writer.h"
#include "worker/weights/stored_tensor.h"

namespace tessera::training {
namespace {

namespace fs = std::filesystem;
using Metadata = std::map<std::string, std::string>;

constexpr const char* kFormatKey = "tessera_checkpoint";
constexpr const char* kFormatVersion = "2";
constexpr const char* kChecksumKey = "crc32";
constexpr const char* kLosses = "losses";
constexpr const char* kLossScale = "loss_scale";

// Contiguous and in memory, also if it is a file's. One at a time, since a file may be larger than
// a rank's share of the memory.
at::Tensor ValuesOf(const at::Tensor& tensor) {
  return weights::Load(tensor).to(at::kCPU, at::kFloat).contiguous();
}

// Of the other metadata, and of each tensor's name, shape and bytes.
uint32_t ChecksumOf(const weights::TensorMap& tensors, const Metadata& metadata) {
  uLong sum = 0;
  const auto add = [&](std::string_view bytes) {
    if (bytes.empty()) return;  // zlib starts again at a null pointer.
    sum = crc32_z(sum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  };
  for (const auto& [key, value] : metadata) {
    if (key != kChecksumKey) add(absl::StrCat(key, "=", value, "\n"));
  }
  for (const auto& [name, tensor] : tensors) {
    const at::Tensor values = ValuesOf(tensor);
    add(absl::StrCat(name, "=", absl::StrJoin(values.sizes(), "x"), "\n"));
    add({static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
  }
  return static_cast<uint32_t>(sum);
}

// Whether it is true in more places on end than rounding could explain.
bool HasStretch(const at::Tensor& mask) {
  constexpr int64_t kLength = 16;
  return mask.count_nonzero().item<int64_t>() >= kLength &&
         mask.flatten().unfold(0, kLength, 1).all(1).any().item<bool>();
}

// As after any number of steps with --learning-rate 0.
bool HasInitialWeights(const weights::TensorMap& tensors, const weights::Checkpoint& initial) try {
  return std::ranges::all_of(tensors, [&](const auto& entry) {
    absl::string_view name = entry.first;
    return !absl::ConsumePrefix(&name, "weights/") ||
           ValuesOf(entry.second)
               .equal(initial.Read(std::string(name), entry.second.sizes(), at::dtype(at::kFloat),
                                   {}));
  });
} catch (const weights::ModelError&) {
  return false;
}

// Names a tensor with values that AdamW cannot have left after so many steps, if there is one.
std::string ImpossibleTensor(const weights::TensorMap& tensors, int64_t steps,
                             const weights::Checkpoint& initial) {
  // By Cauchy and Schwarz, with betas of 0.9 and 0.999, |first| <= 7.3 * sqrt(second).
  constexpr double kLargestRatio = 8;
  // A smaller gradient's square may underflow.
  constexpr double kSmallestGradient = 1e-15;
  // So long it takes a first moment to fade from that to zero, at the least.
  constexpr int64_t kStepsToFade = 300;
  std::string blank;
  for (const auto& [key, stored] : tensors) {
    const at::Tensor weight = ValuesOf(stored);
    if (!weight.isfinite().all().item<bool>()) return key;
    absl::string_view name = key;
    if (!absl::ConsumePrefix(&name, "weights/")) continue;
    std::string first_key = absl::StrCat("first_moment/", name);
    const std::string second_key = absl::StrCat("second_moment/", name);
    for (const std::string& other : {first_key, second_key}) {
      if (!tensors.contains(other) || tensors.at(other).sizes() != weight.sizes()) return other;
    }
    const at::Tensor first = ValuesOf(tensors.at(first_key)).abs();
    const at::Tensor spread = ValuesOf(tensors.at(second_key)).sqrt();  // NaN if negative.
    if (!first.le(spread * kLargestRatio + kSmallestGradient).all().item<bool>()) {
      return absl::StrCat("the moments of ", name);
    }
    const at::Tensor had_gradient = spread.gt(kSmallestGradient);
    if (steps <= kStepsToFade && HasStretch(had_gradient & first.eq(0))) return first_key;
    if (blank.empty() && HasStretch(had_gradient & weight.eq(0))) blank = key;
  }
  return blank.empty() || HasInitialWeights(tensors, initial) ? "" : blank;
}

weights::TensorMap ReadTensors(const fs::path& file, Metadata& metadata) try {
  if (access(file.c_str(), R_OK) != 0 || fs::is_directory(file)) {
    const int cause = access(file.c_str(), R_OK) != 0 ? errno : EISDIR;
    Fail(file.string(), ": cannot be read: ", std::generic_category().message(cause));
  }
  return weights::OpenSafetensors(file, &metadata);
} catch (const weights::ModelError& error) {
  // Without the advice, which is for a model's files.
  const absl::string_view cause = absl::StripPrefix(error.what(), file.string() + ": ");
  RefuseDamaged(file, std::string(cause.substr(0, cause.find(": download"))));
}

}  // namespace

void RefuseDamaged(const fs::path& file, const std::string& sign) {
  Fail(file.string(), ": is damaged, or is no checkpoint of tessera-train's (", sign,
       "); put a good copy there, or move it away to start again");
}

void WriteCheckpoint(weights::DraftFile& draft, SavedRun run) {
  run.tensors[kLosses] = at::tensor(run.history.losses);
  run.metadata[kFormatKey] = kFormatVersion;
  run.metadata[kLossScale] = absl::StrFormat("%.0f", run.history.loss_scale);
  run.metadata[kChecksumKey] = absl::StrCat(ChecksumOf(run.tensors, run.metadata));
  weights::WriteSafetensors(draft, run.tensors, run.metadata);
}

SavedRun ReadCheckpoint(const fs::path& file, const weights::Checkpoint& initial) {
  SavedRun run;
  run.tensors = ReadTensors(file, run.metadata);
  const auto text = [&](const char* key) {
    return run.metadata.contains(key) ? run.metadata.at(key) : "";
  };
  int version = 0;
  if (!absl::SimpleAtoi(text(kFormatKey), &version)) RefuseDamaged(file, "it names no format");
  if (version != 1 && text(kFormatKey) != kFormatVersion) {
    Fail(file.string(), ": has format ", version, ", and this version reads 1 and ", kFormatVersion,
         "; resume it with the tessera-train that wrote it");
  }
  for (const auto& [name, tensor] : run.tensors) {
    if (tensor.scalar_type() != at::kFloat) RefuseDamaged(file, name + " is not fp32");
  }
  run.checksum = ChecksumOf(run.tensors, run.metadata);
  const bool has_checksum = version > 1 || run.metadata.contains(kChecksumKey);
  if (has_checksum && text(kChecksumKey) != absl::StrCat(run.checksum)) {
    RefuseDamaged(file, "its contents do not match their checksum");
  }

  const auto losses = run.tensors.find(kLosses);
  double& scale = run.history.loss_scale;
  if (losses == run.tensors.end() || losses->second.numel() == 0 ||
      !absl::SimpleAtod(text(kLossScale), &scale) || !std::isfinite(scale) || scale < 1) {
    RefuseDamaged(file, "its losses or their scale are missing");
  }
  const at::Tensor values = ValuesOf(losses->second);
  const float* first = values.const_data_ptr<float>();
  run.history.losses.assign(first, first + values.numel());
  if (!has_checksum) {
    const std::string name = ImpossibleTensor(run.tensors, values.numel(), initial);
    if (!name.empty()) RefuseDamaged(file, "training cannot have left these values in " + name);
  }
  run.tensors.erase(losses);
  return run;
}

}  // namespace tessera::training
