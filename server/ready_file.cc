#include "server/ready_file.h"

#include <system_error>

#include <absl/strings/str_cat.h>
#include <nlohmann/json.hpp>

#include "common/base/files.h"

namespace tessera::server {

absl::Status PrepareReadyFile(const std::filesystem::path& file) {
  if (const absl::Status status = CheckWritable(file); !status.ok()) {
    return {status.code(), absl::StrCat("--ready-file: ", status.message())};
  }
  std::error_code ignored;
  if (std::filesystem::is_regular_file(file, ignored) && !IsStream(file))
    std::filesystem::remove(file, ignored);
  return absl::OkStatus();
}

absl::Status WriteReadyFile(const std::filesystem::path& file, const Address& grpc,
                            const Address& http, const v1::ClusterInfo& cluster) {
  nlohmann::json json = {{"grpc", grpc.ToString()}, {"http", http.ToString()}};
  for (const v1::WorkerInfo& worker : cluster.workers())
    json["worker_pids"].push_back(worker.pid());
  return WriteWhole(file, json.dump() + "\n");
}

}  // namespace tessera::server
