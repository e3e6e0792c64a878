// The models that a server's flags and its --model-dir offer. Both functions read the disk.
#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "common/model_files/model_files.h"

namespace tessera {

struct CatalogEntry {
  std::string name;  // As listed, whichever way it was asked for. One line of UTF-8.
  // Of this model alone. Only the default one has the --model-config and the --vae; a file of the
  // folder has the VAE that lies beside it. The others have the ControlNets, the IP-Adapter and the
  // refiner, and go without those that do not fit them.
  ModelFiles files;
  bool is_default = false;
  // Changes when its files do, and says nothing on another host. The default, which is read only at
  // start, has none.
  std::string stamp;
};

// The default first, and the others in order.
std::vector<std::string> ListModelNames(const ModelFiles& files);

// The empty name is the default. An unknown one is INVALID_ARGUMENT, with the known ones.
absl::StatusOr<CatalogEntry> FindModel(const ModelFiles& files, const std::string& name);

}  // namespace tessera
