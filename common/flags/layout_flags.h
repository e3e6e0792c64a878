// The flags that the server, `tessera plan` and `tessera bench --rank-alone` have in common.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "common/base/extent.h"
#include "common/base/limits.h"
#include "common/flags/command_line.h"
#include "common/topology/layout.h"

namespace tessera {

inline Extent ReadSize(const std::string& flag, const std::string& text) {
  const std::vector<std::string> sides =
      absl::StrSplit(absl::StrReplaceAll(text, {{"X", "x"}, {"×", "x"}}), 'x');
  int32_t width = 0;
  int32_t height = 0;
  if (sides.size() != 2 || !absl::SimpleAtoi(sides[0], &width) ||
      !absl::SimpleAtoi(sides[1], &height)) {
    throw CLI::ValidationError(flag + " " + text, "must be WIDTHxHEIGHT, as in 1024x768");
  }
  return {height, width};
}

inline void AddSizeFlag(CLI::App& app, std::optional<Extent>& size) {
  const auto read = [&size](const std::string& text) { size = ReadSize("--size", text); };
  app.add_option_function<std::string>("--size", read, "Default: the model's")->type_name("WxH");
}

class LayoutFlags {
 public:
  void AddTo(CLI::App& app) {
    const std::string group = "How the workers share the model";
    for (CLI::Option* option : {
             AddText(app, "--parallel", mesh_,
                     "Any of replica=R,cfg=2,pipeline=P,sequence=N,tensor=T, or patch=N in place "
                     "of the last two; or auto")
                 ->type_name("LAYOUT"),
             AddChoice(app, "--patch-mode", layout_.patch_mode, kPatchModes,
                       "What bands know of each other (default: full_sync)"),
             AddNumber<int>(app, "--warmup-steps", layout_.warmup_steps,
                            "Displaced bands are exact in steps 0 to N (default: 4)", 0, kMaxSteps),
             AddNumber<int>(app, "--comm-checkpoint", layout_.comm_checkpoint,
                            "Layers whose stale values travel together (default: 32)", 1, 100'000),
             AddChoice(app, "--split-scheme", layout_.split_scheme, kSplitSchemes,
                       "How naive patches are cut (default: row)"),
             app.add_option("--partition", layout_.partition,
                            "Where the pipeline is cut (default: parameters)")
                 ->type_name("parameters|uniform|profile|after:SEGMENT,..."),
             AddNumber<int>(app, "--micro-batches", layout_.micro_batches,
                            "In the pipeline at once (default: one for each stage)", 1, 1024),
             AddChoice(app, "--tensor-scope", layout_.tensor_scope, kTensorScopes,
                       "What tensor splits; ff leaves attention whole (default: all)"),
             AddChoice(app, "--wire", layout_.wire, kWires,
                       "Quantise the activations that travel (default: none)"),
             app.add_flag("--shard-weights", layout_.shard_weights,
                          "The ranks of cfg, patch and sequence each keep a part of the denoiser"),
             app.add_flag_function(
                    "--elastic", [this](int64_t count) { elastic_ = layout_.elastic = count > 0; },
                    "The scheduler chooses how many of a replica's ranks share each request "
                    "(default: where --parallel is auto or left to --devices; --elastic=false "
                    "keeps a fixed layout)")
                 ->default_str("auto")  // See ParseSettings.
                 ->option_text(" "),
         }) {
      option->group(group);
    }
  }

  bool has_mesh() const { return mesh_.has_value(); }
  bool is_auto() const { return mesh_ == "auto"; }
  // Nothing if neither --elastic nor --elastic=false was given.
  std::optional<bool> elastic() const { return elastic_; }

  // What to search from, with a mesh of one worker.
  const Layout& Template() const { return layout_; }

  // Throws CLI::ValidationError. `fallback` stands in for a missing --parallel.
  Layout Read(const Mesh& fallback = {}) const {
    const absl::StatusOr<Mesh> mesh = mesh_ ? Mesh::Parse(*mesh_) : fallback;
    ThrowIfError(mesh.status());
    Layout layout = layout_;
    layout.mesh = *mesh;
    ThrowIfError(layout.Validate());
    return layout;
  }

 private:
  Layout layout_;
  std::optional<std::string> mesh_;
  std::optional<bool> elastic_;
};

}  // namespace tessera
