#pragma once

#include <cstdint>

#include "common/job/job_spec.h"
#include "common/media/image.h"

namespace tessera::tasks {

// For the files of the job with that seed. If the request asks for metadata, it has the settings as
// text, in the form that web UIs and galleries read.
media::Encoding EncodingOf(const JobSpec& spec, uint64_t seed);

}  // namespace tessera::tasks
