#include "worker/parallel/controls.h"

#include <utility>

namespace tessera::parallel {

void Controls::Add(const std::string& name, std::unique_ptr<StageRunner> runner,
                   int64_t input_channels) {
  by_name_[name] = {std::move(runner), input_channels};
}

void Controls::Admit(Row& row, const nn::Conditioning& conditioning) {
  for (Guide& guide : row.guides) {
    guide.row = std::make_shared<Row>();
    guide.row->memory = by_name_.at(guide.network).runner->stage().Remember(conditioning);
  }
}

Tensors Controls::Run(const Batch& batch) {
  Tensors sums;
  for (size_t index = 0; index < batch.rows[0]->guides.size(); ++index) {
    const auto& [runner, input_channels] = by_name_.at(batch.rows[0]->guides[index].network);
    std::vector<Row*> rows;
    Tensors inputs;
    Tensors scales;
    for (const Row* steered : batch.rows) {
      const Guide& guide = steered->guides[index];
      guide.row->step = steered->step;
      guide.row->timestep = steered->timestep;
      rows.push_back(guide.row.get());
      inputs.push_back(at::cat(
          {steered->input.slice(3, 0, input_channels - guide.hint.size(3)), guide.hint}, 3));
      scales.push_back(guide.scale);
    }
    const Tensors taps = runner->Run({at::cat(inputs)}, {rows, batch.extent});
    const at::Tensor scale = at::cat(scales).view({-1, 1, 1, 1});
    sums.resize(taps.size());
    for (size_t i = 0; i < taps.size(); ++i)
      sums[i] = index == 0 ? taps[i] * scale : sums[i].addcmul_(taps[i], scale);
  }
  return sums;
}

}  // namespace tessera::parallel
