#pragma once

#include <functional>

#include <absl/status/status.h>

#include "common/job/job_spec.h"

namespace tessera::server {

// The fields that say what becomes of the uploads. It decodes nothing.
absl::Status CheckUploadOptions(const v1::GenerateRequest& request);

// Replaces each uploaded file of a validated request with its pixels, as JobSpec describes them,
// which can take a second. The first file gives the sides that the request lacks, unless it has
// mask_padding. `is_cancelled`, if given, is asked before each.
absl::Status DecodeUploads(JobSpec& spec, const v1::ModelInfo& model,
                           const std::function<bool()>& is_cancelled = nullptr);

}  // namespace tessera::server
