// What the server and the workers both derive from a request. See JobSpec in worker.proto.
#pragma once

#include <vector>

#include "common/base/extent.h"
#include "common/base/priority.h"
#include "common/topology/planner/memory.h"
#include "tessera/worker/v1/worker.pb.h"

namespace tessera {

using worker::v1::JobSpec;

// Fills in a random seed and the model's defaults, and checks nothing. A side that an upload is to
// decide stays unset.
JobSpec ResolveRequest(v1::GenerateRequest request, const v1::ModelInfo& model);
JobSpec ResolveRequest(v1::CompleteRequest request, const v1::ModelInfo& model);

// The operator's, and then those that the request adds. See Settings.approximations.
google::protobuf::RepeatedPtrField<std::string> ApproximationsOf(const v1::GenerateRequest& request,
                                                                 const v1::ModelInfo& model);

// An unknown value counts as normal, until validation refuses it.
inline Priority PriorityOf(v1::Priority priority) {
  if (priority == v1::PRIORITY_LOW) return Priority::kLow;
  return priority == v1::PRIORITY_HIGH ? Priority::kHigh : Priority::kNormal;
}

// For a request with an image.
inline float DefaultStrength(const v1::GenerateRequest& request, const v1::ModelInfo& model) {
  return request.mask().empty() ? model.default_strength() : model.default_inpaint_strength();
}

inline bool HasUploads(const v1::GenerateRequest& request) {
  return !request.image().empty() || !request.mask().empty() || !request.controls().empty() ||
         !request.references().empty();
}

// The rest is for a resolved request.

// False while an upload is still to decide a side.
inline bool HasSize(const v1::GenerateRequest& request) {
  return request.has_width() && request.has_height();
}

inline Extent SizeOf(const v1::GenerateRequest& request) {
  return {request.height(), request.width()};
}

inline bool HasHires(const v1::GenerateRequest& request) {
  return request.has_hires_scale() || request.has_hires_width() || request.has_hires_height();
}

// Of the last pass. With hires fix, only once both its sides are known.
inline Extent FinalSizeOf(const v1::GenerateRequest& request) {
  return HasHires(request) ? Extent{request.hires_height(), request.hires_width()}
                           : SizeOf(request);
}

// Of the files that the client gets.
inline Extent ResultSizeOf(const JobSpec& spec) {
  const worker::v1::Size& laid_over = spec.overlay().size();
  return spec.has_overlay() ? Extent{laid_over.height(), laid_over.width()}
                            : FinalSizeOf(spec.generate());
}

// In the request's order. Empty until the uploads have been decoded.
std::vector<Extent> ReferenceSizes(const JobSpec& spec);
// Of them all together.
int64_t ReferencePixels(const JobSpec& spec);

// The share of the steps that are taken.
inline float StrengthOf(const v1::GenerateRequest& request) {
  return request.has_strength() ? request.strength() : 1;
}

// Of each job, in both its passes. The sampler may take a few more.
int ExpectedSteps(const v1::GenerateRequest& request);

v1::Settings SettingsOf(const JobSpec& spec);

planner::JobShape ShapeOf(const JobSpec& spec);

}  // namespace tessera
