#include "worker/weights/safetensors_writer.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include <absl/cleanup/cleanup.h>
#include <nlohmann/json.hpp>

#include "worker/weights/model_error.h"

namespace tessera::weights {
namespace {

std::string HeaderOf(const TensorMap& tensors, const std::map<std::string, std::string>& metadata) {
  nlohmann::json header = {{"__metadata__", metadata}};
  int64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    const int64_t end = offset + tensor.numel() * int64_t{sizeof(float)};
    header[name] = {
        {"dtype", "F32"}, {"shape", tensor.sizes().vec()}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');  // So that a mapping's elements are aligned.
  return text;
}

bool WriteAll(int file, const void* data, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t written = write(file, static_cast<const char*>(data) + done, size - done);
    if (written < 0) return false;
    done += written;
  }
  return true;
}

}  // namespace

std::filesystem::path DraftOf(const std::filesystem::path& path) {
  return path.parent_path() / ("." + path.filename().string() + ".partial");
}

void WriteSafetensors(const std::filesystem::path& path, const TensorMap& tensors,
                      const std::map<std::string, std::string>& metadata) {
  const std::filesystem::path draft = DraftOf(path);
  const int file = open(draft.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  const absl::Cleanup closer = [file] { close(file); };
  if (file >= 0 && flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw ModelError(path, "another program is writing it");
  }
  const std::string header = HeaderOf(tensors, metadata);
  const uint64_t header_bytes = header.size();
  bool ok = file >= 0 && ftruncate(file, 0) == 0 &&
            WriteAll(file, &header_bytes, sizeof header_bytes) &&
            WriteAll(file, header.data(), header.size());
  for (const auto& [name, tensor] : tensors) {
    if (!ok) break;
    const at::Tensor values = tensor.to(at::kCPU, at::kFloat).contiguous();
    ok = WriteAll(file, values.const_data_ptr(), values.nbytes());
  }
  if (ok && fsync(file) == 0 && std::rename(draft.c_str(), path.c_str()) == 0) return;
  const std::string cause = std::generic_category().message(errno);
  std::remove(draft.c_str());
  throw ModelError(path, "cannot be written: " + cause);
}

}  // namespace tessera::weights
