#include "worker/tasks/diffusion_task.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/base/limits.h"
#include "common/prompt/request_prompts.h"
#include "common/prompt/webui_prompt.h"
#include "worker/kernels/card.h"
#include "worker/nn/offloading_layers.h"
#include "worker/tasks/deep_cache.h"
#include "worker/tasks/first_block_cache.h"
#include "worker/tasks/samplers/flow.h"

namespace tessera::tasks {
namespace {

const char* PromptField(int branch) { return branch == 0 ? "prompt" : "negative_prompt"; }

const std::string& TypedPrompt(const v1::GenerateRequest& request, int branch) {
  return branch == 0 ? request.prompt() : request.negative_prompt();
}

models::PromptEncoder::Options PromptOptions(const JobSpec& spec, int branch, Extent size = {},
                                             const models::Adapters& adapters = {}) {
  models::PromptEncoder::Options options = {.size = size,
                                            .request = &spec.generate(),
                                            .is_negative = branch > 0,
                                            .adapters = adapters,
                                            .references = ReferenceSizes(spec)};
  for (const worker::v1::Embedding& embedding : spec.embeddings())
    options.embeddings[embedding.name()] = &embedding.file();
  return options;
}

}  // namespace

at::ScalarType AutoencoderDtype(bool overflows_fp16, at::ScalarType denoiser, bool has_bf16_units) {
  const at::ScalarType wanted = denoiser == at::kHalf && overflows_fp16 ? at::kBFloat16 : denoiser;
  return wanted == at::kBFloat16 && !has_bf16_units ? at::kFloat : wanted;
}

at::ScalarType AutoencoderDtype(bool overflows_fp16, const at::TensorOptions& options) {
  return AutoencoderDtype(overflows_fp16, options.dtype().toScalarType(),
                          !kernels::IsCardWithoutBf16(options.device()));
}

v1::ModelInfo DiffusionTask::DescribeDiffusion(const models::DiffusionModel& model,
                                               int64_t max_steps) {
  const models::RequestDefaults& defaults = model.defaults;
  const auto side = [](int64_t wanted) {
    return static_cast<int32_t>(std::min(wanted, static_cast<int64_t>(std::sqrt(kMaxPixels))));
  };
  v1::ModelInfo info;
  info.set_pipeline(model.pipeline);
  info.set_denoiser_parameters(model.denoiser.parameters());
  info.set_reads_text(model.reads_text());
  if (model.guidance.cfg_above) info.set_cfg_above(*model.guidance.cfg_above);
  v1::Settings& settings = *info.mutable_defaults();
  settings.set_width(side(defaults.size.width));
  settings.set_height(side(defaults.size.height));
  settings.set_steps(static_cast<int32_t>(std::min(defaults.steps, max_steps)));
  settings.set_guidance(static_cast<float>(defaults.guidance));
  settings.set_frames(defaults.frames);
  settings.set_frame_rate(defaults.frame_rate);
  v1::Limits& limits = *info.mutable_limits();
  limits.set_size_multiple(static_cast<int32_t>(model.size_multiple));
  limits.set_max_steps(static_cast<int32_t>(max_steps));
  limits.set_max_clip_skip(model.max_clip_skip);
  limits.set_max_cache_interval(1);
  if (FirstBlockCache::Suits(model.denoiser)) limits.set_max_cache_threshold(kMaxCacheThreshold);
  return info;
}

v1::ModelInfo DiffusionTask::DescribeFlowMatching(const models::DiffusionModel& model) {
  const FlowSchedule checked(model.scheduler);
  v1::ModelInfo info = DescribeDiffusion(model, kMaxSteps);
  for (const std::string& name : FlowSchedule::Names()) info.add_schedulers(name);
  info.mutable_defaults()->set_scheduler(FlowSchedule::kName);
  return info;
}

DiffusionTask::DiffusionTask(const models::DiffusionModel& model, const at::TensorOptions& options,
                             bool starts, const TextEncoding& text)
    : options_(options),
      backbone_(model.denoiser_component),
      denoiser_(static_cast<const NetworkShape&>(model.denoiser)),
      guidance_(model.guidance),
      shapes_of_(model.conditioning_shapes),
      encodes_webui_(model.takes_embeddings),
      latent_(model.autoencoder.latent()),
      scale_(model.autoencoder, {model.WeightsOf("vae"), options.dtype(at::kFloat)}),
      decoder_dtype_(AutoencoderDtype(model.autoencoder.overflows_fp16, options)),
      prompts_(text.cache_bytes) {
  if (!starts) return;
  const nn::LayerFactory resident;
  const nn::OffloadingLayerFactory offloading(&resident);
  prompt_encoder_ = model.load_prompt_encoder(options, text.on_host ? offloading : resident);
  text_bytes_ = model.text_parameters() * static_cast<int64_t>(options.dtype().itemsize()) -
                offloading.bytes_saved();
}

std::unique_ptr<nn::StepCache> DiffusionTask::NewStepCache(const JobSpec& spec,
                                                           const Job::Phase& /*phase*/) const {
  const v1::GenerateRequest& request = spec.generate();
  if (request.cache_interval() > 1)
    return std::make_unique<DeepCache>(denoiser_.DeepSegments(), request.cache_interval());
  if (request.cache_threshold() > 0)
    return std::make_unique<FirstBlockCache>(denoiser_, request.cache_threshold());
  return nullptr;
}

Job::Shape DiffusionTask::LatentShape(const v1::GenerateRequest& request) const {
  return {SizeOf(request).AtLevel(latent_.level), latent_.channels,
          FramesAtLevel(std::max(1, request.frames()), latent_.time_level)};
}

std::vector<DiffusionJob::SamplingPhase> DiffusionTask::OnePhase(
    const v1::GenerateRequest& request, std::unique_ptr<Sampler> sampler) const {
  std::vector<DiffusionJob::SamplingPhase> phases;
  phases.push_back({backbone_, SizeOf(request), LatentShape(request), std::move(sampler)});
  return phases;
}

std::optional<std::string> DiffusionTask::TextOf(const v1::GenerateRequest& request,
                                                 int branch) const {
  const std::string& typed = TypedPrompt(request, branch);
  const bool is_webui = HasWebuiSyntax(request);
  // A web UI cannot tell an empty negative prompt from none.
  if (branch > 0 && (is_webui ? typed.empty() : !request.has_negative_prompt()))
    return std::nullopt;
  return is_webui && !encodes_webui_ ? WebuiPrompt::Parse(typed).value().Text() : typed;
}

absl::Status DiffusionTask::CheckPrompts(const JobSpec& spec) const try {
  const v1::GenerateRequest& request = spec.generate();
  if (absl::Status status = TaggedLoras(request).status(); !status.ok()) return status;
  if (!encodes_webui_ || !HasWebuiSyntax(request)) return absl::OkStatus();
  for (int branch = 0; branch < spec.branches(); ++branch) {
    const ConditioningShapes shapes =
        shapes_of_(TextOf(request, branch), PromptOptions(spec, branch));
    const int64_t chunks = TextTokensOf(shapes) / denoiser_.text_tokens();
    if (chunks <= kMaxPromptChunks) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        PromptField(branch), " takes ", chunks, " chunks of ", denoiser_.text_tokens() - 2,
        " tokens: must be at most ", kMaxPromptChunks, " (each BREAK starts one)"));
  }
  return absl::OkStatus();
} catch (const models::PromptError& error) {
  return absl::InvalidArgumentError(error.what());
}

ConditioningShapes DiffusionTask::ShapesOf(const JobSpec& spec, const Job::Phase& phase,
                                           int branch) const {
  if (!shapes_of_) return denoiser_.conditioning;
  ConditioningShapes shapes =
      shapes_of_(TextOf(spec.generate(), branch), PromptOptions(spec, branch, phase.size));
  // Those that the family does not name are as declared.
  shapes.insert(denoiser_.conditioning.begin(), denoiser_.conditioning.end());
  return shapes;
}

nn::Conditioning DiffusionTask::Condition(const JobSpec& spec, const Job::Phase& phase, int branch,
                                          const models::Adapters& adapters) const {
  const models::PromptEncoder::Options options = PromptOptions(spec, branch, phase.size, adapters);
  return prompt_encoder_->Complete(
      prompts_.EncodeText(*prompt_encoder_, TextOf(spec.generate(), branch), options.ForText()),
      options);
}

absl::StatusOr<v1::TokenCount> DiffusionTask::CountTokens(const JobSpec& spec) const try {
  if (denoiser_.text_tokens() == 0) return absl::InvalidArgumentError("this model reads no text");
  if (absl::Status status = TaggedLoras(spec.generate()).status(); !status.ok()) return status;
  const models::PromptEncoder::TokenCount counted =
      prompt_encoder_->CountTokens(*TextOf(spec.generate(), 0), PromptOptions(spec, 0).ForText());
  v1::TokenCount count;
  count.set_tokens(static_cast<int32_t>(counted.tokens));
  count.set_capacity(static_cast<int32_t>(counted.capacity));
  return count;
} catch (const models::PromptError& error) {
  return absl::InvalidArgumentError(error.what());
}

std::vector<std::string> DiffusionTask::WarningsOf(const JobSpec& spec, int branch) const {
  const v1::GenerateRequest& request = spec.generate();
  const models::PromptEncoder::TokenCount count = prompt_encoder_->CountTokens(
      TextOf(request, branch).value_or(""), PromptOptions(spec, branch).ForText());
  std::vector<std::string> warnings = count.warnings;
  if (const int64_t cut = count.cut(); cut > 0) {
    warnings.push_back(absl::StrCat(
        "is longer than the text encoder reads: its last ", cut,
        cut == 1 ? " token was cut" : " tokens were cut",
        encodes_webui_ ? " (to have all of it read, set prompt_syntax: --prompt-syntax webui)"
                       : ""));
  }
  if (HasWebuiSyntax(request) && !encodes_webui_ &&
      WebuiPrompt::Parse(TypedPrompt(request, branch)).value().HasWeights()) {
    warnings.emplace_back(
        "has weights, which have no effect with this model: their brackets were left out");
  }
  for (std::string& warning : SyntaxWarnings(request, branch > 0))
    warnings.push_back(std::move(warning));
  for (std::string& warning : warnings) warning = absl::StrCat(PromptField(branch), " ", warning);
  return warnings;
}

std::vector<std::string> DiffusionTask::Warnings(const JobSpec& spec) const {
  const v1::GenerateRequest& request = spec.generate();
  const std::string& negative_prompt = request.negative_prompt();
  if (denoiser_.text_tokens() == 0) {
    if (TextOf(request, 0)->empty() && negative_prompt.empty() && request.guidance() <= 1)
      return {};
    return {"this model reads no text, so prompts and guidance have no effect"};
  }
  std::vector<std::string> warnings = WarningsOf(spec, 0);
  if (spec.branches() > 1) {
    for (std::string& warning : WarningsOf(spec, 1)) warnings.push_back(std::move(warning));
  } else if (!negative_prompt.empty()) {
    warnings.push_back(absl::StrCat(
        "negative_prompt has no effect ",
        guidance_.cfg_above ? absl::StrCat("at a guidance of ", *guidance_.cfg_above, " or less")
                            : "with this model"));
  }
  if (guidance_.is_ignored && request.guidance() > 1)
    warnings.emplace_back("guidance has no effect with this model, which is distilled");
  return warnings;
}

at::Tensor DiffusionTask::DecoderInput(const at::Tensor& latents) const {
  return scale_.ToAutoencoder(latents).to(decoder_dtype_);
}

}  // namespace tessera::tasks
