#pragma once

#include <string>
#include <vector>

#include "common/topology/layout.h"

namespace tessera {

// The operator's choices that make a result differ from one device's by more than rounding, as
// `Settings.approximations` has them. A flag that has no effect in this layout is not among them.
inline std::vector<std::string> Approximations(const Layout& layout, Quantize quantize) {
  std::vector<std::string> choices;
  if (layout.mesh.patch > 1 && layout.patch_mode != PatchMode::kFullSync)
    choices.push_back("patch-mode=" + Spell(layout.patch_mode, kPatchModes));
  if (layout.wire != Wire::kNone && (layout.bands_exchange() || layout.mesh.pipeline > 1))
    choices.push_back("wire=" + Spell(layout.wire, kWires));
  if (quantize != Quantize::kNone) choices.push_back("quantize=" + Spell(quantize, kQuantizations));
  return choices;
}

}  // namespace tessera
