#pragma once

#include <string>

#include <absl/status/statusor.h>

#include "common/job/job_spec.h"

namespace tessera::server {

// The one check behind every frontend. An INVALID_ARGUMENT names the field, its value and the
// limit. It is quick, and so leaves any uploads to DecodeUploads.
absl::StatusOr<JobSpec> Validate(v1::GenerateRequest request, const v1::ModelInfo& model);
absl::StatusOr<JobSpec> Validate(v1::CompleteRequest request, const v1::ModelInfo& model);
// The spec has only the prompt and its syntax.
absl::StatusOr<JobSpec> Validate(const v1::CountTokensRequest& request, const v1::ModelInfo& model);

// The name that the client gave its request if that is fit for logs and headers, or else a new one.
std::string RequestId(const std::string& given);

}  // namespace tessera::server
