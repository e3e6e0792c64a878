#pragma once

#include <memory>
#include <optional>

#include "worker/engine/device.h"
#include "worker/training/options.h"
#include "worker/training/ranks/file_rendezvous.h"
#include "worker/training/ranks/launch.h"
#include "worker/training/ranks/process_groups.h"

namespace tessera::training {

// One process's whole part in a run. Its links to the other ranks last as long as it does.
class Rank {
 public:
  // Joins the other ranks, trains, and writes the results. Throws.
  void Run(const Options& options, const std::optional<Launch>& launch);

 private:
  void Join(const Options& options, const Launch& launch);
  void Train(const Options& options);

  std::optional<FileRendezvous> rendezvous_;
  std::unique_ptr<engine::Device> device_;
  std::optional<ProcessGroups> groups_;
};

}  // namespace tessera::training
