// What a web UI's settings mean in a GenerateRequest, for recipes and for its API alike.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "tessera/v1/tessera.pb.h"

namespace tessera {

struct WebUiChoice {
  const char* label;
  const char* ours;
};

// Antialiasing does nothing to a bilinear enlargement.
inline constexpr auto kWebUiUpscalers =
    std::to_array<WebUiChoice>({{"Latent", "latent"},
                                {"Latent (antialiased)", "latent"},
                                {"Latent (bicubic)", "latent-bicubic"},
                                {"Latent (nearest)", "latent-nearest"},
                                {"Latent (nearest-exact)", "latent-nearest-exact"}});

// The first three are in the order of a web UI's numbers.
inline constexpr auto kWebUiResizes =
    std::to_array<WebUiChoice>({{"Just Resize", "stretch"},
                                {"Crop and Resize", "crop"},
                                {"Resize and Fill", "fill"},
                                {"Scale to Fit (Inner Fit)", "crop"},
                                {"Envelope (Outer Fit)", "fill"}});

// In any letter case.
std::optional<std::string> UpscalerLabelled(const std::string& label);
std::optional<std::string> ResizeLabelled(const std::string& label);

// Whether a web UI's name for a file, such as "xl/Pony.safetensors [67ab2fd8ec]", stands for
// `ours`.
bool NamesFile(const std::string& given, const std::string& ours);

// The served ControlNet that such a name stands for.
std::optional<std::string> ControlNetNamed(const std::string& given, const v1::ModelInfo& model);

// Rounded down, as a web UI's latents are.
int32_t SideOfWebUi(int32_t side, const v1::ModelInfo& model);

// A web UI counts the last layer as 1, and skips nothing but with SD 1.x and 2.x.
int32_t ClipSkipOfWebUi(int32_t last_layers, const v1::ModelInfo& model);

// From "CFG scale" and Forge's "Distilled CFG Scale", or nothing for the model's default. For a
// model without CFG it is the second, or else the first if that is above 1.
std::optional<float> GuidanceOfWebUi(std::optional<float> cfg, std::optional<float> distilled,
                                     const v1::ModelInfo& model);

// Gives an img2img request, which has its steps and its scheduler, the least strength from
// `denoising` up at which it takes as many steps as a web UI does. That is one more than diffusers
// takes, but for DDIM, PLMS and UniPC. With `takes_all_steps` it is `steps`, of a longer schedule.
void SetStrengthOfWebUi(double denoising, bool takes_all_steps, v1::GenerateRequest& request);

}  // namespace tessera
