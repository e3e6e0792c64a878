// The denoiser as the engine sees it, however it is split. All ranks of a group make the same
// calls in the same order.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "worker/nn/adapter.h"
#include "worker/nn/stage.h"
#include "worker/nn/step_cache.h"

namespace tessera::parallel {

using nn::Tensors;

struct Row;
struct StaleSlot;

// A control network's part in one row. Only the first pipeline stage needs the tensors.
struct ControlInput {
  std::string network;
  at::Tensor hint;           // [1, height, width, channels].
  at::Tensor scale;          // [1], in the denoiser's dtype.
  std::shared_ptr<Row> row;  // Kept by the denoiser.
  // The row's steps in which it adds anything.
  int first_step = 0;
  int end_step = std::numeric_limits<int>::max();
  bool never_rests = false;  // Whether it runs in the others too, to keep its stale cache fresh.

  bool Steers(int step) const { return step >= first_step && step < end_step; }
};

// One guidance branch of one image. All that the denoiser keeps between steps is reached from
// here, so rows may change batches from one step to the next.
struct Row {
  // 0 or 1, for the row's life: which rank of a guidance split computes it.
  int cfg_branch = 0;
  // Also for its life.
  std::shared_ptr<const nn::Adapter> adapter;
  std::vector<ControlInput> controls;
  ConditioningShapes conditioning;            // On every rank, whether or not it computes the row.
  std::shared_ptr<nn::StepCache> step_cache;  // Null if every step runs every segment.
  // For a row whose every step continues one sequence. The caller sets its capacity.
  std::optional<nn::History> history;

  // Set by the caller before each step.
  int step = 0;
  at::Tensor timestep;  // [1], fp32.
  at::Tensor input;     // [1, height, width, channels]; on the first pipeline stage only.

  // Kept by the denoiser.
  nn::ContextCache context;
  std::shared_ptr<const StaleSlot> stale;   // What the bands exchanged in the previous step.
  std::shared_ptr<const void> graph_lease;  // Keeps the graphs of its latest batch from eviction.
  // The same for the segments that a step cache may skip, which run in a batch of their own.
  std::shared_ptr<const void> skippable_graph_lease;
};

// Rows whose BatchKeys are equal.
struct Batch {
  std::span<Row* const> rows;
  Extent extent;

  int64_t size() const { return std::ssize(rows); }
  const std::shared_ptr<const nn::Adapter>& adapter() const { return rows[0]->adapter; }
  int64_t adapter_id() const { return adapter() ? adapter()->set_id() : 0; }
  int64_t text_tokens() const { return TextTokensOf(rows[0]->conditioning); }
  // [rows, height, width, channels] of a value, on a rank that holds `part` of each row.
  std::vector<int64_t> SizesOf(const ValueShape& value, const Part& part) const {
    const auto [height, width] = value.ExtentIn(part);
    return {size(), height, width, value.channels};
  }

  // Joins one tensor of every row along dimension 0. Undefined if theirs are.
  at::Tensor Join(at::Tensor Row::*field) const {
    Tensors parts;
    for (const Row* row : rows) parts.push_back(row->*field);
    return parts.size() == 1 || !parts[0].defined() ? parts[0] : at::cat(parts);
  }
};

// Waits for a batch's output, [rows, height, width, channels]. Call it once, on the first pipeline
// stage only, and in the order that the batches were started.
using Prediction = std::function<at::Tensor()>;

class Denoiser {
 public:
  virtual ~Denoiser() = default;

  // Prepares a new row. `encode` is called only where this rank has to encode the row's text, and
  // returns tensors of the row's shapes.
  virtual void Admit(Row& row, const std::function<nn::Conditioning()>& encode) = 0;

  // Does this rank's share of a step. A pipeline cuts the batch into at most `pieces`, so that its
  // stages overlap even when there is no other batch.
  virtual Prediction Start(const Batch& batch, int pieces) = 0;
};

}  // namespace tessera::parallel
