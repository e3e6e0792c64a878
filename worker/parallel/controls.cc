#include "worker/parallel/controls.h"

#include <algorithm>
#include <utility>

namespace tessera::parallel {
namespace {

bool IsControlNeeded(const Batch& batch, size_t index) {
  return std::ranges::any_of(batch.rows, [&](const Row* row) {
    return row->controls[index].never_rests || row->controls[index].Steers(row->step);
  });
}

}  // namespace

bool Controls::AreNeeded(const Batch& batch) {
  for (size_t index = 0; index < batch.rows[0]->controls.size(); ++index) {
    if (IsControlNeeded(batch, index)) return true;
  }
  return false;
}

void Controls::Add(const std::string& name, std::unique_ptr<StageRunner> runner,
                   int64_t input_channels) {
  by_name_[name] = {std::move(runner), input_channels};
}

void Controls::Admit(Row& row, const nn::Conditioning& conditioning) {
  for (ControlInput& control : row.controls) {
    control.row = std::make_shared<Row>();
    control.row->conditioning = row.conditioning;
    control.row->context = by_name_.at(control.network).runner->stage().Precompute(conditioning);
  }
}

Tensors Controls::Run(const Batch& batch) {
  Tensors sums;
  for (size_t index = 0; index < batch.rows[0]->controls.size(); ++index) {
    if (!IsControlNeeded(batch, index)) continue;
    const auto& [runner, input_channels] = by_name_.at(batch.rows[0]->controls[index].network);
    std::vector<Row*> rows;
    Tensors inputs;
    Tensors scales;
    for (const Row* steered : batch.rows) {
      const ControlInput& control = steered->controls[index];
      control.row->step = steered->step;
      control.row->timestep = steered->timestep;
      rows.push_back(control.row.get());
      inputs.push_back(at::cat(
          {steered->input.slice(3, 0, input_channels - control.hint.size(3)), control.hint}, 3));
      scales.push_back(control.Steers(steered->step) ? control.scale
                                                     : at::zeros_like(control.scale));
    }
    const Tensors residuals =
        runner->Run(runner->stage().range(), {at::cat(inputs)}, {rows, batch.extent});
    const at::Tensor scale = at::cat(scales).view({-1, 1, 1, 1});
    sums.resize(residuals.size());
    for (size_t i = 0; i < residuals.size(); ++i)
      sums[i] = sums[i].defined() ? sums[i].addcmul_(residuals[i], scale) : residuals[i] * scale;
  }
  return sums;
}

}  // namespace tessera::parallel
