#include "worker/weights/naming.h"

#include <utility>

#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

namespace tessera::weights {

std::vector<StoredName> DiffusersNaming(const std::string& name) {
  const std::string old_attention = absl::StrReplaceAll(name, {{".to_q.", ".query."},
                                                               {".to_k.", ".key."},
                                                               {".to_v.", ".value."},
                                                               {".to_out.0.", ".proj_attn."}});
  std::vector<StoredName> names = {{name}, {old_attention}};
  const std::string bare(absl::StripPrefix(absl::StripPrefix(name, "transformer."), "text_model."));
  for (const char* wrapper : {"", "text_model.", "transformer.", "transformer.text_model."}) {
    names.push_back({wrapper + bare});
  }
  return names;
}

Naming Prefixed(std::string prefix, Naming naming) {
  return [prefix = std::move(prefix), naming = std::move(naming)](const std::string& name) {
    std::vector<StoredName> names = naming(name);
    for (StoredName& stored : names) stored.key.insert(0, prefix);
    return names;
  };
}

}  // namespace tessera::weights
