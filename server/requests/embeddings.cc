#include "server/requests/embeddings.h"

#include "common/model_files/lora_folder.h"

namespace tessera::server {

std::vector<std::string> ListEmbeddings(const std::filesystem::path& folder) {
  return ListLoras(folder);
}

absl::Status AttachEmbeddings(const std::filesystem::path& /*folder*/, JobSpec& /*spec*/) {
  return absl::UnimplementedError("embeddings are not implemented");
}

}  // namespace tessera::server
