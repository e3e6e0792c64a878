// A model of still or moving images as its files describe it, in terms that are the same for
// every family.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/model_files/model_files.h"
#include "worker/models/prompt_encoder.h"
#include "worker/models/unet/controlnet.h"
#include "worker/models/vae/vae.h"
#include "worker/weights/model_source.h"

namespace tessera::models {

using CheckpointPtr = std::shared_ptr<const weights::Checkpoint>;

// How a family's pipeline reads `guidance_scale`. One that embeds the scale in its conditioning
// has no `cfg_above`, and its prompt encoder reads the request.
struct Guidance {
  // Above this scale a job has a second row, for the negative prompt.
  std::optional<float> cfg_above = 1;
  // The two combine as negative + (scale + this) * (positive - negative).
  float weight_offset = 0;
  bool is_ignored = false;  // By a model that was distilled for one scale.
};

// Where a family's pipeline differs from Stable Diffusion's in how it samples.
struct Sampling {
  // How the channels of a token lie, for a denoiser with a patch_size.
  enum class PatchOrder : uint8_t { kChannelFirst, kChannelLast };

  bool matches_flow = false;
  PatchOrder patch_order = PatchOrder::kChannelFirst;
  bool draws_packed_noise = false;
  // Flow matching's shift in place of the one that the scheduler's configuration gives. May be
  // null.
  double (*mu)(int64_t tokens, int64_t steps) = nullptr;
};

// What a request gets if it does not say.
struct RequestDefaults {
  Extent size;
  int64_t steps = 0;
  double guidance = 0;
  double strength = 1;
  double inpaint_strength = 1;
  int frames = 0;  // 0 for still images.
  int frame_rate = 0;
};

// Holds no weights, only the means to load each part, since a rank needs only some.
struct DiffusionModel {
  struct Part {
    CheckpointPtr weights;
    weights::Shapes shapes;  // Of those that the model reads.
  };

  weights::Config scheduler;
  nn::Network denoiser;
  Autoencoder autoencoder;
  // Its layers come from the factory, which may keep their weights in host memory.
  std::function<std::unique_ptr<PromptEncoder>(const at::TensorOptions&, const nn::LayerFactory&)>
      load_prompt_encoder;
  // The shapes that depend on the request, in place of the denoiser's declared ones; may be null.
  // Every rank calls it, so it may use a tokenizer but no weights. It may throw PromptError.
  std::function<ConditioningShapes(const std::optional<std::string>& text,
                                   const PromptEncoder::Options& options)>
      conditioning_shapes;
  RequestDefaults defaults;
  Guidance guidance;
  Sampling sampling;
  int max_clip_skip = 0;
  int max_references = 0;
  int reference_side = 0;         // Above 0 if they go to an IP-Adapter, and not into the sequence.
  bool takes_embeddings = false;  // And so its prompt encoder reads `webui` syntax itself.
  int64_t size_multiple = 1;
  std::string denoiser_component;
  // Those whose layers consult an adapter. The family's prompt encoder passes on its own.
  std::set<std::string> lora_components;
  // Where single files and kohya's LoRAs have a parameter of the denoiser. May be null.
  weights::Naming original_naming;
  // Null if the family takes none.
  ControlNet (*describe_controlnet)(const weights::Config& config, const NetworkShape& denoiser,
                                    const ValueShape& latent) = nullptr;
  // For people: what the denoiser predicts, unless the scheduler's configuration says. What gave it
  // is then added.
  std::string prediction;
  // By component: the denoiser, "vae" if there is one, the text encoders, an IP-Adapter's, and
  // "controlnet NAME". A family measures only its text encoders.
  std::map<std::string, Part> parts;
  // Its activations outgrow fp16, so on a GPU it runs in bf16 unless --dtype says otherwise.
  bool prefers_bf16 = false;

  // Filled in for every family.
  std::string pipeline;  // The diffusers class.
  // Equal for models whose denoisers and ControlNets differ in nothing but their weights' values.
  std::string architecture;
  std::map<std::string, ControlNet> controlnets;
  weights::LoraTargets lora_targets;

  bool reads_text() const { return denoiser.text_tokens() > 0; }
  bool makes_videos() const { return autoencoder.latent().time_level > 0; }
  // Such a denoiser also reads the mask and the latents of the masked image.
  bool only_inpaints() const {
    return denoiser.patch_size == 0 && denoiser.input.channels > autoencoder.latent().channels;
  }
  // Null for a component that the model lacks.
  CheckpointPtr WeightsOf(const std::string& component) const;
  CheckpointPtr ControlWeights(const std::string& name) const {
    return WeightsOf("controlnet " + name);
  }
  // Of the parts that encode prompts.
  int64_t text_parameters() const;
};

// Whether a PromptEncoder loads this part: a text encoder, or an IP-Adapter's way to its tokens.
bool EncodesPrompts(const std::string& component);

// Checks every file and weight that the model needs, without taking device memory. Throws
// ModelError.
DiffusionModel OpenDiffusionModel(const ModelFiles& files, bool prefer_fp16 = false);

}  // namespace tessera::models
