#include "worker/tasks/file_encoding.h"

#include "common/job/recipe.h"

namespace tessera::tasks {

media::Encoding EncodingOf(const JobSpec& spec, uint64_t seed) {
  const v1::GenerateRequest& request = spec.generate();
  return {media::kFormats.at(request.format()), request.quality(),
          request.metadata() ? WriteRecipe(spec, seed) : ""};
}

}  // namespace tessera::tasks
