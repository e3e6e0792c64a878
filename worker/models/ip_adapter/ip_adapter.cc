#include "worker/models/ip_adapter/ip_adapter.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <utility>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "common/model_files/image_encoder_location.h"
#include "worker/models/added_conditioning.h"
#include "worker/models/ip_adapter/reference_encoder.h"
#include "worker/models/unet/unet.h"
#include "worker/weights/folder_source.h"
#include "worker/weights/input_file.h"
#include "worker/weights/model_error.h"

namespace tessera::models {
namespace {

using weights::Checkpoint;
using weights::ModelError;
using weights::WeightFiles;

constexpr int kMaxImagePrompts = 4;
constexpr char kAdapterLayersPrefix[] = "ip_adapter.";

// A UNet's parameters together with the adapter's that its cross-attentions read.
class UnetWithAdapter final : public Checkpoint {
 public:
  // `keys` has the adapter's for each of those.
  UnetWithAdapter(CheckpointPtr unet, CheckpointPtr adapter,
                  std::map<std::string, std::string> keys)
      : unet_(std::move(unet)), adapter_(std::move(adapter)), keys_(std::move(keys)) {}

  at::Tensor Read(const std::string& name, at::IntArrayRef shape, const at::TensorOptions& options,
                  const weights::Selection& selection) const override {
    const auto key = keys_.find(name);
    return key == keys_.end() ? unet_->Read(name, shape, options, selection)
                              : adapter_->Read(key->second, shape, options, selection);
  }
  int64_t stored_parameters() const override {
    return unet_->stored_parameters() + adapter_->stored_parameters();
  }
  std::string origin() const override { return unet_->origin() + " and " + adapter_->origin(); }

 private:
  CheckpointPtr unet_, adapter_;
  std::map<std::string, std::string> keys_;
};

// The file numbers all of a UNet's attentions, self- and cross- in turn, with the middle's last.
std::map<std::string, std::string> AdapterKeys(const NetworkShape& unet) {
  std::vector<std::string> blocks;
  for (const SegmentShape& segment : unet.segments) {
    if (absl::StrContains(segment.name, ".transformer_blocks.")) blocks.push_back(segment.name);
  }
  std::ranges::stable_partition(
      blocks, [](const std::string& name) { return !name.starts_with("mid_block."); });
  std::map<std::string, std::string> keys;
  for (size_t i = 0; i < blocks.size(); ++i) {
    for (const char* weight : {".to_k_ip.weight", ".to_v_ip.weight"})
      keys[blocks[i] + ".attn2" + weight] = absl::StrCat(kAdapterLayersPrefix, 2 * i + 1, weight);
  }
  return keys;
}

void AdaptUnet(DiffusionModel& model, const Config& unet, const WeightFiles& file, int64_t channels,
               bool random_weights) {
  std::map<std::string, std::string> keys = AdapterKeys(model.denoiser);
  const WeightFiles layers = file.Under(kAdapterLayersPrefix);
  if (channels != model.denoiser.text_channels() || layers.tensors.size() != keys.size()) {
    throw ModelError(
        file.path,
        absl::StrCat("is for a UNet with ", layers.tensors.size() / 2, " cross-attentions over ",
                     channels, " channels, and the model's has ", keys.size() / 2, " over ",
                     model.denoiser.text_channels(), ": use an IP-Adapter of the model's family"));
  }
  model.denoiser.builders =
      DescribeUnet(unet, model.denoiser.text_tokens(), /*reads_image_prompts=*/true).builders;
  CheckpointPtr& weights = model.parts.at(model.denoiser_component).weights;
  if (!random_weights)
    weights = std::make_shared<UnetWithAdapter>(weights, Checkpoint::Of(layers), std::move(keys));
}

std::string EncoderRemedy(const WeightFiles& adapter) {
  return absl::StrCat("pass --image-encoder the folder that `./run fetch ",
                      weights::ShellWord(adapter.path), "` prints");
}

std::filesystem::path LocateImageEncoder(const WeightFiles& adapter, const ModelFiles& files) {
  std::filesystem::path folder = files.image_encoder.empty() ? ImageEncoderBeside(adapter.path)
                                                             : weights::Locate(files.image_encoder);
  if (std::filesystem::is_directory(folder) && weights::IsListed(folder / "config.json"))
    return folder;
  throw ModelError(folder, "is not the folder of an image encoder, which has a config.json: " +
                               EncoderRemedy(adapter));
}

float ReferenceScaleOf(const v1::GenerateRequest& request) {
  return request.has_reference_scale() ? request.reference_scale() : 1;
}

// Those that have a part in the image.
int64_t CountImagePrompts(const v1::GenerateRequest& request) {
  return ReferenceScaleOf(request) == 0 ? 0 : request.references_size();
}

// Several references' tokens lie end to end.
ConditioningAddition ImagePromptsBy(std::shared_ptr<ReferenceEncoder> encoder) {
  return [encoder = std::move(encoder)](const PromptEncoder::Options& options,
                                        nn::Conditioning& conditioning) {
    if (CountImagePrompts(*options.request) == 0) return;
    nn::Tensors each;
    for (const std::string& pixels : options.request->references())
      each.push_back(options.is_negative ? encoder->EncodeNothing() : encoder->Encode(pixels));
    const at::Tensor tokens = at::cat(each, 1);
    conditioning[kImagePrompt] = tokens;
    conditioning[kImagePromptScales] =
        tokens.new_full({1, tokens.size(1)}, ReferenceScaleOf(*options.request));
  };
}

void DeclareImagePrompts(DiffusionModel& model, int64_t tokens_each) {
  model.conditioning_shapes = [inner = std::move(model.conditioning_shapes), tokens_each,
                               channels = model.denoiser.text_channels()](
                                  const std::optional<std::string>& text,
                                  const PromptEncoder::Options& options) {
    ConditioningShapes shapes = inner ? inner(text, options) : ConditioningShapes();
    if (const int64_t tokens = tokens_each * CountImagePrompts(*options.request); tokens > 0) {
      shapes[kImagePrompt] = {{tokens, channels}};
      shapes[kImagePromptScales] = {{tokens}};
    }
    return shapes;
  };
}

}  // namespace

bool IsIpAdapter(const WeightFiles& file) {
  return file.HasUnder(absl::StrCat(kImageProjectionScope, ".")) &&
         file.HasUnder(kAdapterLayersPrefix);
}

void AddIpAdapter(DiffusionModel& model, const Config& unet, const ModelFiles& files,
                  bool prefer_fp16) try {
  const std::filesystem::path path = weights::Locate(files.ip_adapter);
  if (std::filesystem::is_directory(path))
    throw ModelError(path, "is a folder: give --ip-adapter one of its .safetensors files");
  const WeightFiles file = WeightFiles::Open(path);
  if (!IsIpAdapter(file)) {
    throw ModelError(
        path,
        "is not an IP-Adapter for SD or SDXL, whose keys start with image_proj and ip_adapter");
  }
  const auto projection = ImageProjection::Spec::Read(file);
  AdaptUnet(model, unet, file, projection.out, files.random_weights);

  const std::filesystem::path folder = LocateImageEncoder(file, files);
  const auto clip = ClipVisionEncoder::Spec::Read(
      Config::Read(folder / "config.json"), projection.kind == ImageProjection::Kind::kLinear);
  if (clip.out_channels() != projection.in) {
    throw ModelError(
        folder,
        absl::StrCat("gives ", clip.out_channels(), " channels, and ", path.filename().string(),
                     " reads ", projection.in, ": ", EncoderRemedy(file),
                     " (h94/IP-Adapter's vit-h files for SDXL need its models/image_encoder, "
                     "and its vit-G file for SD needs sdxl_models/image_encoder)"));
  }
  CheckpointPtr of_clip = Checkpoint::Random();
  CheckpointPtr of_projection = Checkpoint::Random();
  if (!files.random_weights) {
    of_clip = Checkpoint::Of(WeightFiles::Find(folder, "model", prefer_fp16));
    of_projection = Checkpoint::Of(file.Under(absl::StrCat(kImageProjectionScope, ".")));
  }

  const Weights checked_clip(of_clip, at::kMeta);
  const Weights checked_projection(of_projection, at::kMeta);
  const ClipVisionEncoder on_meta(LayerFactory(), checked_clip, clip);
  ImageProjection::Make(LayerFactory(), checked_projection, projection);
  if (of_projection->stored_parameters() > checked_projection.parameters_read()) {
    throw ModelError(path,
                     "has an image projection of a kind that is not implemented: use a plain, "
                     "plus or full IP-Adapter");
  }
  model.parts[kImageEncoderPart] = {of_clip, checked_clip.shapes_read()};
  model.parts[kImageProjectionPart] = {of_projection, checked_projection.shapes_read()};

  model.max_references = kMaxImagePrompts;
  model.reference_side = static_cast<int>(clip.image_side);
  DeclareImagePrompts(model, projection.tokens > 0 ? projection.tokens : clip.tokens());
  AddConditioning(model, [=](const at::TensorOptions& options, const LayerFactory& factory) {
    return ImagePromptsBy(std::make_shared<ReferenceEncoder>(
        ClipVisionEncoder(factory, Weights(of_clip, options), clip),
        ImageProjection::Make(factory, Weights(of_projection, options), projection), options));
  });
} catch (const std::filesystem::filesystem_error& error) {
  throw ModelError(error.path1(), error.code().message());
}

}  // namespace tessera::models
