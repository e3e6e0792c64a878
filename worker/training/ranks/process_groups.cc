#include "worker/training/ranks/process_groups.h"

#include <string>
#include <vector>

#include <absl/strings/str_cat.h>
#include <nlohmann/json.hpp>

#include "worker/comm/transports.h"
#include "worker/weights/weights.h"

namespace tessera::training {

ProcessGroups::ProcessGroups(const Mesh& mesh, int rank, at::Device device,
                             const comm::Connector& connect)
    : device(device) {
  const auto join = [&](const std::string& name, int own, int size) {
    return (size == 1 ? comm::NullConnector() : connect)(name, own, size);
  };
  const Coordinates place = mesh.Locate(rank);
  all = join("all", rank, mesh.size());
  replicas = join(absl::StrCat("replicas", place.pipeline), place.replica, mesh.replica);
  stages = join(absl::StrCat("stages", place.replica), place.pipeline, mesh.pipeline);
  if (is_first_stage() != is_last_stage()) {
    ends = join(absl::StrCat("ends", place.replica), is_first_stage() ? 0 : 1, 2);
    ends->ConnectSums();
  }
  all->ConnectSums();
  replicas->ConnectSums();
}

at::Tensor ProcessGroups::Compare(at::ArrayRef<double> own) const {
  const at::Tensor row = at::tensor(own, at::kDouble).unsqueeze(0).to(device);
  return all->AllGather(row, 0, std::vector<int64_t>(all->size(), 1), "figures").cpu();
}

void ProcessGroups::CollectOnFirstStage(weights::TensorMap& tensors) const {
  if (!is_first_stage()) {
    const auto send = [&](const at::Tensor& tensor) {
      stages->Exchange({{0, tensor.to(device), "weights"}}, {}).Wait();
    };
    weights::Shapes shapes;
    for (const auto& [name, tensor] : tensors) shapes[name] = tensor.sizes().vec();
    const std::vector<uint8_t> index = nlohmann::json::to_cbor(shapes);
    send(at::tensor(static_cast<int64_t>(index.size())));
    send(at::tensor(index, at::kByte));
    for (const auto& [name, tensor] : tensors) send(tensor);
    return;
  }
  for (int stage = 1; stage < stages->size(); ++stage) {
    const auto receive = [&](at::IntArrayRef shape, at::ScalarType dtype) {
      const at::Tensor tensor = at::empty(shape, at::dtype(dtype).device(device));
      stages->Exchange({}, {{stage, tensor}}).Wait();
      return tensor.cpu();
    };
    const at::Tensor index = receive({receive({1}, at::kLong).item<int64_t>()}, at::kByte);
    const uint8_t* bytes = index.const_data_ptr<uint8_t>();
    const auto shapes =
        nlohmann::json::from_cbor(bytes, bytes + index.numel()).get<weights::Shapes>();
    for (const auto& [name, shape] : shapes) tensors[name] = receive(shape, at::kFloat);
  }
}

}  // namespace tessera::training
