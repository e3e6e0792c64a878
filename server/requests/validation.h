#pragma once

#include <functional>
#include <string>

#include <absl/status/statusor.h>

#include "server/cluster/completion.h"
#include "server/cluster/generation.h"
#include "server/cluster/memory_limit.h"
#include "tessera/v1/tessera.pb.h"

namespace tessera::server {

// The one check behind every frontend. Fills in the model's defaults and, if there is none, a
// random seed. An INVALID_ARGUMENT names the field, its value and the limit.
// `is_cancelled`, if given, is asked before each image is decoded.
absl::StatusOr<Order> Validate(const v1::GenerateRequest& request, const v1::ModelInfo& model,
                               const std::function<bool()>& is_cancelled = nullptr);
absl::StatusOr<TextOrder> Validate(const v1::CompleteRequest& request, const v1::ModelInfo& model);

// An unknown value counts as normal, until Validate refuses it.
Priority PriorityOf(v1::Priority priority);

// Refuses a request with uploads that cannot fit, before they are decoded. What states no size or
// is invalid passes; the coordinator checks every Order.
absl::Status CheckMemoryBeforeUploads(const v1::GenerateRequest& request,
                                      const v1::ModelInfo& model, const MemoryLimit& memory);

// The name that the client gave its request if that is fit for logs and headers, or else a new one.
std::string RequestId(const std::string& given);

}  // namespace tessera::server
