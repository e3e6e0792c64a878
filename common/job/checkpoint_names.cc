#include "common/job/checkpoint_names.h"

#include <algorithm>
#include <tuple>

#include <absl/strings/match.h>

#include "common/base/text.h"
#include "common/job/webui_terms.h"

namespace tessera {
namespace {

// "/xl/Pony". Other words in brackets, as in "Pony [v6]", are part of the name.
std::string CheckpointPath(std::string title) {
  constexpr size_t kShortestHash = 8;
  const size_t hash = title.rfind(" [");
  if (hash != std::string::npos && title.ends_with(']') &&
      title.size() >= hash + kShortestHash + 3 &&
      title.find_first_not_of("0123456789abcdefABCDEF", hash + 2) == title.size() - 1) {
    title.resize(hash);
  }
  for (const absl::string_view extension : {".safetensors", ".ckpt", ".gguf", ".pth"}) {
    if (absl::EndsWithIgnoreCase(title, extension)) title.resize(title.size() - extension.size());
  }
  std::ranges::replace(title, '\\', '/');
  return "/" + title;
}

bool ShareTheirEnd(const std::string& path, const std::string& other) {
  return path.ends_with(other) || other.ends_with(path);
}

}  // namespace

std::vector<std::string> CheckpointsNamed(const std::string& title, const v1::ModelList& models) {
  if (std::ranges::count(models.models(), title, &v1::ModelStatus::name) > 0) return {title};
  if (models.models_size() == 1 && NamesFile(title, models.models(0).name()))
    return {models.models(0).name()};
  const std::string given = CheckpointPath(title);
  const std::string loose_given = LooseName(given);
  std::vector<std::string> names;
  std::tuple<size_t, bool, bool> best;
  for (const v1::ModelStatus& model : models.models()) {
    const std::string ours = CheckpointPath(model.name());
    const std::string loose = LooseName(ours);
    if (!ShareTheirEnd(loose_given, loose)) continue;
    const std::tuple fit(std::min(loose.size(), loose_given.size()), loose == loose_given,
                         ShareTheirEnd(given, ours));
    if (fit > best) names.clear();
    best = std::max(best, fit);
    if (fit == best) names.push_back(model.name());
  }
  return names;
}

}  // namespace tessera
