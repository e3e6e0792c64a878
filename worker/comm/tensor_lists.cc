#include "worker/comm/tensor_lists.h"

#include <utility>

namespace tessera::comm {
namespace {

// Three transfers follow each other: the length of a table, the table, and the tensors. For each
// tensor the table has where it lies, and unless that is nowhere its dtype, dimensions and sizes.
enum TensorPlace : int64_t { kNowhere, kOnCpu, kOnDevice };

std::vector<int64_t> TableOf(const std::vector<at::Tensor>& tensors) {
  std::vector<int64_t> table;
  for (const at::Tensor& tensor : tensors) {
    if (!tensor.defined()) {
      table.push_back(kNowhere);
      continue;
    }
    table.insert(table.end(), {tensor.is_cpu() ? kOnCpu : kOnDevice,
                               static_cast<int64_t>(tensor.scalar_type()), tensor.dim()});
    table.insert(table.end(), tensor.sizes().begin(), tensor.sizes().end());
  }
  return table;
}

}  // namespace

void SendTensors(Communicator& ranks, const std::vector<int>& receivers,
                 const std::vector<at::Tensor>& tensors, at::Device device, const char* layer) {
  const auto send = [&](const std::vector<at::Tensor>& parts) {
    Transfers sends;
    for (const at::Tensor& part : parts) {
      if (!part.defined()) continue;
      const at::Tensor ready = part.to(device).contiguous();
      for (const int receiver : receivers) sends.push_back({receiver, ready, layer});
    }
    ranks.Exchange(std::move(sends), {}).Wait();
  };
  const at::Tensor table = at::tensor(TableOf(tensors));
  send({at::tensor(table.numel())});
  send({table});
  send(tensors);
}

std::vector<at::Tensor> ReceiveTensors(Communicator& ranks, int sender, at::Device device) {
  const auto receive_numbers = [&](int64_t count) {
    const at::Tensor numbers = at::empty({count}, at::dtype(at::kLong).device(device));
    ranks.Exchange({}, {{sender, numbers}}).Wait();
    return numbers.cpu();
  };
  const at::Tensor table = receive_numbers(receive_numbers(1).item<int64_t>());

  std::vector<at::Tensor> tensors;
  std::vector<size_t> for_cpu;
  Transfers receives;
  const auto* next = table.const_data_ptr<int64_t>();
  for (const int64_t* const end = next + table.numel(); next != end;) {
    at::Tensor& tensor = tensors.emplace_back();
    const int64_t place = *next++;
    if (place == kNowhere) continue;
    if (place == kOnCpu) for_cpu.push_back(tensors.size() - 1);
    const auto dtype = static_cast<at::ScalarType>(next[0]);
    const at::IntArrayRef sizes(next + 2, next[1]);
    next = sizes.end();
    tensor = at::empty(sizes, at::dtype(dtype).device(device));
    receives.push_back({sender, tensor});
  }
  ranks.Exchange({}, std::move(receives)).Wait();
  for (const size_t index : for_cpu) tensors[index] = tensors[index].cpu();
  return tensors;
}

}  // namespace tessera::comm
