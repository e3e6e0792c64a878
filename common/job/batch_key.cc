#include "common/job/batch_key.h"

#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

namespace tessera {

// A request for text has none of these, so any texts may take a step together.
BatchKey::BatchKey(const JobSpec& spec, Layout layout) : layout_(std::move(layout)) {
  const v1::GenerateRequest& request = spec.generate();
  of_request_ = absl::StrCat(request.width(), "x", request.height(), "x", request.frames());
  if (HasHires(request))
    absl::StrAppend(&of_request_, "\nhires ", request.hires_width(), "x", request.hires_height());
  for (const Extent size : ReferenceSizes(spec))
    absl::StrAppend(&of_request_, "\nreference ", size.width, "x", size.height);
  for (const v1::Lora& lora : request.loras())
    absl::StrAppend(&of_request_, "\nlora ", lora.name(), " ", lora.scale());
  for (const v1::Control& control : request.controls())
    absl::StrAppend(&of_request_, "\ncontrol ", control.name());
}

std::string BatchKey::At(int step) const {
  return absl::StrCat(layout_.ExchangeModeAt(step), " ", of_request_);
}

std::string BatchKey::At(int step, const RowFacts& row) const {
  std::string key = absl::StrCat(At(step), "\n", row.backbone, " ", row.input.width, "x",
                                 row.input.height, " ", row.lora_digest);
  for (const auto& [name, shape] : row.conditioning)
    absl::StrAppend(&key, "\n", name, " ", absl::StrJoin(shape.sizes, "x"));
  return key;
}

}  // namespace tessera
