#pragma once

#include <cstdint>
#include <string>

#include "common/job/job_spec.h"
#include "common/topology/layout.h"
#include "common/topology/model_shape.h"

namespace tessera {

// Decides what may share a batch: steps whose keys are equal. Keys are only ever compared.
//
// The scheduler forms micro-batches by what the request says. Each rank then splits those by all
// that is known of a row, which is the same on every rank. The timestep, the guidance scale, the
// sampler, the prompt's values and a step cache belong to a row, and so are in no key.
class BatchKey {
 public:
  // What only a worker can know.
  struct RowFacts {
    std::string backbone;
    Extent input;  // Of a text, its tokens in this step.
    ConditioningShapes conditioning;
    int64_t lora_digest = 0;  // Of the versions that the job took.
  };

  BatchKey(const JobSpec& spec, Layout layout);

  // `step` counts from the start of the job's phase.
  std::string At(int step) const;
  std::string At(int step, const RowFacts& row) const;

 private:
  Layout layout_;
  std::string of_request_;
};

}  // namespace tessera
