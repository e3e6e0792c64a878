#pragma once

#include <filesystem>
#include <thread>

#include "common/launch/store.h"

namespace tessera::training {

// Where the ranks of a run find each other: a private folder that all of them see, so that nothing
// listens but the transports. What a killed run left in it does no harm.
class FileRendezvous {
 public:
  // Waits for every rank. Throws, naming those that are missing, if they do not come.
  FileRendezvous(std::filesystem::path folder, int rank, int ranks);

  Store& store() { return store_; }
  int ranks_on_this_host() const { return ranks_on_this_host_; }

  // Removes the folder. For when every rank has joined all its communicators.
  void Close();

 private:
  std::filesystem::path TrayOf(int rank) const { return folder_ / std::to_string(rank); }
  // Each returns every rank's greeting, one to a line.
  std::string Host(const std::string& greeting) const;
  std::string Visit(const std::string& greeting) const;
  void DeliverEntries();

  std::filesystem::path folder_;
  int rank_;
  int ranks_;
  int ranks_on_this_host_ = 0;
  Store store_;
  std::jthread reader_;
};

std::string HostName();

}  // namespace tessera::training
