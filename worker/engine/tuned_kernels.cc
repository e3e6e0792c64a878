#include "worker/engine/tuned_kernels.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <stdexcept>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "common/base/log.h"
#include "worker/kernels/fused_ops.h"
#include "worker/kernels/gpu/runtime.h"
#include "worker/nn/dtypes.h"
#include "worker/tasks/diffusion_task.h"
#include "worker/tasks/model_spec.h"

namespace tessera::engine {
namespace {

using kernels::Form;

constexpr int kOldestFusedCapability = 80;  // See cmake/Nvcc.cmake.

std::unique_ptr<kernels::Tuner> latest_tuner;

bool HasLayer(const tasks::ModelSpec& model, LayerShape::Kind kind) {
  const auto has = [kind](const tasks::ModelSpec::Shared& shared) {
    return std::ranges::any_of(shared.network.segments, [kind](const SegmentShape& segment) {
      return std::ranges::count(segment.layers, kind, &LayerShape::kind) > 0;
    });
  };
  return std::ranges::any_of(model.backbones,
                             [&](const auto& entry) { return has(entry.second); }) ||
         (model.decoder && has(*model.decoder));
}

// With several models, one that comes later may be of any family.
bool IsNeeded(Form form, const Setup& setup, const tasks::ModelSpec& model) {
  const bool may_be_any = setup.files.has_several_models();
  const auto has = [&](LayerShape::Kind kind) { return may_be_any || HasLayer(model, kind); };
  const bool diffuses = may_be_any || model.info.task() != v1::TASK_TEXT;
  switch (form) {
    case Form::kGroupNorm:
      return has(LayerShape::Kind::kGroupNorm);
    case Form::kQkNorm:
      // The transformers over patches normalise their heads with no layer of that kind.
      return has(LayerShape::Kind::kRmsNorm) || model.backbone().network.patch_size > 0;
    case Form::kQuantise:
      return setup.quantize == Quantize::kFp8;
    case Form::kHopperLinear:
      return setup.dtype != Dtype::kFp32;
    case Form::kLibraryConv:
    case Form::kHopperConv:
      return setup.dtype != Dtype::kFp32 && has(LayerShape::Kind::kConv);
    case Form::kHopperAttention:
      return setup.dtype != Dtype::kFp32 && diffuses;
    case Form::kEpilogue:
    case Form::kSampler:
      return diffuses;
    case Form::kCopy:
      return setup.layout.mesh.group_size() > 1;
    case Form::kWire:
      return setup.layout.wire != Wire::kNone;
    default:
      return true;
  }
}

std::filesystem::path CacheFolder() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return std::filesystem::path(value != nullptr ? value : "");
  };
  if (!variable("TESSERA_CACHE").empty()) return variable("TESSERA_CACHE");
  if (!variable("XDG_CACHE_HOME").empty()) return variable("XDG_CACHE_HOME") / "tessera";
  return "/" / variable("HOME") / ".cache/tessera";
}

// Named for the card and the libraries, so that a change in any of them starts a new one.
std::filesystem::path ChoicesFile() {
  std::string name;
  for (const char letter : kernels::gpu::DescribeCard()) {
    if (letter != ',') name += absl::ascii_isalnum(letter) || letter == '.' ? letter : '-';
  }
  return CacheFolder() / "kernels" / (name + ".txt");
}

}  // namespace

std::unique_ptr<Device> OpenDevice(const Setup& setup) {
  return setup.device == DeviceKind::kCuda
             ? OpenCuda(setup.device_index, setup.dtype, setup.max_memory_bytes, setup.quantize)
             : OpenCpu(setup.max_memory_bytes, setup.workers_on_host > 0
                                                   ? setup.workers_on_host
                                                   : setup.layout.mesh.size());
}

bool UsesFusedKernels(const Setup& setup) {
  return setup.kernels == Kernels::kFused &&
         kernels::gpu::DeviceType() == (setup.device == DeviceKind::kCuda ? at::kCUDA : at::kCPU);
}

kernels::Forms FormsFor(const Setup& setup, const tasks::ModelSpec& model) {
  kernels::Forms forms;
  for (const auto& [form, name] : kernels::kFormNames) {
    if (UsesFusedKernels(setup) && IsNeeded(form, setup, model) &&
        !setup.left_out.contains(std::string(name))) {
      forms.insert(form);
    }
  }
  return forms;
}

std::vector<kernels::Comparison> CompareForm(Form form, const Setup& setup, Device& device,
                                             bool timed) {
  kernels::ComparisonOptions options = {
      .tensors = at::dtype(nn::ScalarTypeOf(setup.dtype)).device(device.id()),
      .fp8 = setup.quantize == Quantize::kFp8,
      .timed = timed};
  if (setup.cuda_graphs && device.recorder()) {
    options.replay = [&device](const std::function<void()>& work) {
      ScratchPool pool;
      const std::function<void()> replay = device.recorder()(work, work, pool);
      const MarkerPtr start = device.Mark();
      replay();
      device.Mark()->AwaitSecondsSince(*start);  // The graph is about to go.
    };
  }
  std::vector<kernels::Comparison> comparisons = kernels::CompareWithReference(form, options);
  const at::ScalarType wide = tasks::AutoencoderDtype(/*overflows_fp16=*/true, options.tensors);
  if (wide == options.tensors.dtype()) return comparisons;
  options.tensors = options.tensors.dtype(wide);
  options.fp8 = false;
  for (kernels::Comparison& comparison : kernels::CompareWithReference(form, options))
    comparisons.push_back(std::move(comparison));
  return comparisons;
}

TunedKernels::TunedKernels(const Setup& setup, const tasks::ModelSpec& model, Device& device,
                           Reporter& reporter) {
  if (setup.kernels == Kernels::kFused && device.id().is_cuda() && !UsesFusedKernels(setup))
    Warn("this build has no fused kernels, and is slower for it: build with -DTESSERA_NVCC=PATH");
  const kernels::Forms forms = FormsFor(setup, model);
  if (forms.empty()) return;
  if (device.id().is_cuda() && ComputeCapability(setup.device_index) < kOldestFusedCapability) {
    Log("this GPU runs the reference kernels: the fused ones need compute capability 8.0");
    reporter.OnCheck("");  // A peer on a later card would wait for this rank's checks.
    return;
  }
  Setup in_bf16 = setup;
  in_bf16.dtype = Dtype::kBf16;
  for (const auto& [form, name] : kernels::kFormNames) {
    if (!forms.contains(form)) continue;
    reporter.OnCheck(std::string(name));
    std::vector<kernels::Comparison> all = CompareForm(form, setup, device, /*timed=*/false);
    if (setup.model_chooses_dtype && setup.dtype != in_bf16.dtype) {
      std::ranges::move(CompareForm(form, in_bf16, device, /*timed=*/false),
                        std::back_inserter(all));
    }
    for (const kernels::Comparison& each : all) {
      if (each.agrees()) continue;
      throw std::runtime_error(absl::StrFormat(
          "the fused form %s disagrees with the reference: %s is off by %.2g, and %.2g is allowed",
          std::string(name), each.layer, each.error, each.tolerance));
    }
  }
  reporter.OnCheck("");
  latest_tuner = std::make_unique<kernels::Tuner>(kernels::Tuner::Options{
      .file = ChoicesFile(),
      .seconds = kernels::gpu::Seconds,
      .can_time = [] { return !kernels::gpu::IsCapturing(); },
      .around_trials = [&device](const auto& trials) { device.Uncounted(trials); },
      .warn = [](const std::string& message) { Warn(message); }});
  in_use_.emplace(device.id().type(), std::make_unique<kernels::FusedOps>(forms, *latest_tuner));
}

const kernels::Tuner* TunedKernels::LatestTuner() { return latest_tuner.get(); }

}  // namespace tessera::engine
