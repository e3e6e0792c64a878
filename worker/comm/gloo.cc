#include <set>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "common/base/log.h"
#include "worker/comm/c10d.h"
#include "worker/comm/first_transfers.h"
#include "worker/comm/transports.h"

namespace tessera::comm {
namespace {

// Nothing if the ranks have but one.
std::string ListAddresses(const Introductions& addresses) {
  const std::set<std::string> distinct(addresses.begin(), addresses.end());
  return distinct.size() > 1 ? absl::StrJoin(distinct, ", ") : "";
}

std::string GlooAdvice(const Introductions& addresses) {
  const std::string listed = ListAddresses(addresses);
  if (listed.empty()) return "";
  return absl::StrCat("The hosts must reach each other on any TCP port, at ", listed,
                      ": open the firewall between them, or give each another --address");
}

bool LogGlooNetwork(const Introductions& addresses) {
  const std::string listed = ListAddresses(addresses);
  if (!listed.empty()) Log("transfers between hosts use TCP (Gloo): " + listed);
  return !listed.empty();
}

}  // namespace

Connector GlooConnector(const Rendezvous& rendezvous) {
  const auto open = [rendezvous](const std::string& name, int rank, int size) {
    const auto options = c10d::ProcessGroupGloo::Options::create();
    options->devices = {c10d::ProcessGroupGloo::createDeviceForHostname(rendezvous.own_address)};
    options->timeout = rendezvous.transfer_timeout;
    return WrapBackend(c10::make_intrusive<c10d::ProcessGroupGloo>(
        OpenStore(*rendezvous.store, name), rank, size, options));
  };
  return TriedConnector(rendezvous, {.open = open,
                                     .introduction = rendezvous.own_address,
                                     .advice = GlooAdvice,
                                     .log_network = LogGlooNetwork});
}

}  // namespace tessera::comm
