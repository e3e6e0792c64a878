#include "worker/models/sd/controlnet_file.h"

#include <filesystem>
#include <functional>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "worker/models/layers/blocks.h"
#include "worker/models/sd/original_names.h"
#include "worker/weights/folder_source.h"
#include "worker/weights/model_error.h"
#include "worker/weights/name_reader.h"

namespace tessera::models {
namespace {

using weights::Checkpoint;
using weights::ModelError;
using weights::WeightFiles;

struct ControlNetLayout {
  const char* prefix;
  bool is_original;
};

std::optional<ControlNetLayout> ControlNetLayoutOf(const WeightFiles& file) {
  for (const char* prefix : {"", "control_model."}) {
    if (file.HasUnder(absl::StrCat(prefix, "input_hint_block."))) return {{prefix, true}};
    if (file.HasUnder(absl::StrCat(prefix, "controlnet_cond_embedding."))) return {{prefix, false}};
  }
  return std::nullopt;
}

// Web UIs keep all these in one folder with the ControlNets.
void RefuseOtherControls(const WeightFiles& file) {
  const auto refuse = [&](const char* kind) {
    throw ModelError(file.path, absl::StrCat("is ", kind,
                                             ", which is not implemented: use a whole ControlNet "
                                             "for one kind of image"));
  };
  for (const auto& [start, kind] : {std::pair("lora_controlnet", "a control-LoRA"),
                                    {"lllite_", "a ControlNet-LLLite"},
                                    {"body.", "a T2I adapter"},
                                    {"adapter.", "a T2I adapter"},
                                    {"style_embedding", "a T2I adapter"},
                                    {"difference", "a ControlNet's difference from its model"},
                                    {"task_embedding", "a union ControlNet"},
                                    {"control_add_embedding.", "a union ControlNet"},
                                    {"controlnet_blocks.", "a transformer's ControlNet"}}) {
    if (file.HasUnder(start) || file.HasUnder(absl::StrCat("control_model.", start))) refuse(kind);
  }
  if (file.HasUnder("ip_adapter."))
    throw ModelError(file.path, "is an IP-Adapter: pass it as --ip-adapter");
  // Its tensors are like any other's, so web UIs too go by its name.
  if (absl::StrContains(absl::AsciiStrToLower(file.path.stem().string()), "shuffle"))
    refuse("by its name a shuffle ControlNet (global_pool_conditions)");
}

// The hint's layers are one list, with an activation between each two.
std::string OriginalControlNetName(const Config& unet, int64_t hint_blocks,
                                   const std::string& diffusers_name) {
  weights::NameReader name(diffusers_name);
  if (name.Take("controlnet_cond_embedding")) {
    int64_t layer = 0;
    if (const auto block = name.TakeItem("blocks")) layer = *block + 1;
    if (name.Take("conv_out")) layer = hint_blocks + 1;
    name.Take("conv_in");
    return absl::StrCat("input_hint_block.", 2 * layer, name.Rest());
  }
  if (const auto site = name.TakeItem("controlnet_down_blocks"))
    return absl::StrCat("zero_convs.", *site, ".0", name.Rest());
  if (name.Take("controlnet_mid_block")) return "middle_block_out.0" + name.Rest();
  return OriginalUnetName(unet, diffusers_name);
}

// Answers to diffusers' names, whichever the file has.
class ControlNetFile {
 public:
  ControlNetFile(const WeightFiles& file, ControlNetLayout layout, Config unet)
      : file_(file.Under(layout.prefix)), unet_(std::move(unet)) {
    int64_t hint_layers = 0;
    while (file_.HasUnder(absl::StrCat(layout.prefix, "input_hint_block.", 2 * hint_layers, ".")))
      ++hint_layers;
    key_of_ = [layout, hint_layers, unet = unet_](const std::string& name) {
      return layout.prefix +
             (layout.is_original ? OriginalControlNetName(unet, hint_layers - 2, name) : name);
    };
  }

  std::shared_ptr<const Checkpoint> OpenWeights() const {
    return Checkpoint::Of(file_, [key_of = key_of_](const std::string& name) {
      return std::vector<weights::StoredName>{{key_of(name)}};
    });
  }

  // Its residuals must fit the UNet's, so only its attentions and its hint's layers are its own.
  Config ReadConfig() const {
    const std::vector<int64_t> widths = unet_.Get<std::vector<int64_t>>("block_out_channels");
    std::vector<std::string> types;
    std::vector<int64_t> depths;
    for (size_t level = 0; level < widths.size(); ++level) {
      const std::string block = absl::StrCat("down_blocks.", level);
      RequireFit(
          Has(block + ".resnets.0.conv1") && Size(block + ".resnets.0.conv1", 0) == widths[level],
          "its blocks have other widths");
      const std::string attention = block + ".attentions.0";
      types.emplace_back(Has(attention + ".proj_in") ? R"("CrossAttnDownBlock2D")"
                                                     : R"("DownBlock2D")");
      depths.push_back(DepthOf(attention));
    }
    const bool middle_attends = Has("mid_block.attentions.0.proj_in");
    if (middle_attends) depths.back() = DepthOf("mid_block.attentions.0");
    const bool reads_sizes = Has("add_embedding.linear_1");
    RequireFit(!reads_sizes || unet_.Has("addition_embed_type"), "it reads SDXL's pooled text");

    const auto list = [](const auto& items) { return "[" + absl::StrJoin(items, ",") + "]"; };
    const Config config =
        unet_.With("_class_name", R"("ControlNetModel")")
            .With("in_channels", std::to_string(Size("conv_in", 1)))
            .With("time_cond_proj_dim", "null")
            .With("down_block_types", list(types))
            .With("transformer_layers_per_block", list(depths))
            .With("mid_block_type",
                  middle_attends ? R"("UNetMidBlock2DCrossAttn")" : R"("UNetMidBlock2D")")
            .With("conditioning_embedding_out_channels", list(HintWidths()));
    RequireFit(Size("conv_in", 1) == unet_.Size("out_channels", 4), "it reads other latents");
    const std::vector<int64_t> layers = unet_.Sizes("layers_per_block", widths.size(), 2);
    const int64_t sites = std::accumulate(layers.begin(), layers.end(), std::ssize(widths));
    RequireFit(Has(absl::StrCat("controlnet_down_blocks.", sites - 1)) &&
                   !Has(absl::StrCat("controlnet_down_blocks.", sites)),
               "it has another number of blocks");
    return reads_sizes ? config : config.With("addition_embed_type", "null");
  }

 private:
  bool Has(const std::string& layer) const {
    return file_.tensors.contains(key_of_(layer + ".weight"));
  }
  int64_t Size(const std::string& layer, int dim) const {
    return file_.SizeOf(key_of_(layer + ".weight"), dim);
  }

  void RequireFit(bool fits, const std::string& cause) const {
    if (fits) return;
    throw ModelError(file_.path, absl::StrCat("is for another family than the model's, since ",
                                              cause, ": use a ControlNet for this one"));
  }

  int64_t DepthOf(const std::string& transformer) const {
    const int64_t given = unet_.Size("cross_attention_dim", 1280);
    for (int64_t depth = 0;; ++depth) {
      const std::string keys =
          absl::StrCat(transformer, ".transformer_blocks.", depth, ".attn2.to_k");
      if (!Has(keys)) return depth;
      RequireFit(Size(keys, 1) == given,
                 absl::StrCat("it reads ", Size(keys, 1), " channels of text and not ", given,
                              " (SD 1.x has 768, SD 2.x 1024 and SDXL 2048)"));
    }
  }

  std::vector<int64_t> HintWidths() const {
    const std::string first = "controlnet_cond_embedding.conv_in";
    if (Size(first, 1) != kRgbChannels) {
      throw ModelError(file_.path,
                       absl::StrCat("reads a control image of ", Size(first, 1),
                                    " channels, which is not implemented: use one that reads RGB"));
    }
    std::vector<int64_t> widths = {Size(first, 0)};
    for (int block = 1; Has(absl::StrCat("controlnet_cond_embedding.blocks.", block)); block += 2)
      widths.push_back(Size(absl::StrCat("controlnet_cond_embedding.blocks.", block), 0));
    return widths;
  }

  WeightFiles file_;
  Config unet_;
  std::function<std::string(const std::string&)> key_of_;
};

}  // namespace

bool IsControlNet(const WeightFiles& file) { return ControlNetLayoutOf(file).has_value(); }

weights::Component OpenControlNet(const std::string& location, const Config& unet,
                                  bool random_weights, bool prefer_fp16) {
  const std::filesystem::path path = weights::Locate(location);
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored))
    return weights::OpenComponent(location, random_weights, prefer_fp16);
  const WeightFiles stored = WeightFiles::Open(path);
  RefuseOtherControls(stored);
  const std::optional<ControlNetLayout> layout = ControlNetLayoutOf(stored);
  if (!layout) throw ModelError(path, "holds no ControlNet, in diffusers' naming or the original");
  const ControlNetFile file(stored, *layout, unet);
  const std::optional<Config> beside = weights::ConfigBeside(path);
  return {beside ? *beside : file.ReadConfig(),
          random_weights ? Checkpoint::Random() : file.OpenWeights()};
}

}  // namespace tessera::models
