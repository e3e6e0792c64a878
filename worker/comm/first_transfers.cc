#include "worker/comm/first_transfers.h"

#include <cstdlib>
#include <future>
#include <memory>
#include <stdexcept>
#include <thread>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/time/time.h>
#include <c10/util/ScopeExit.h>

#include "common/base/log.h"

namespace tessera::comm {
namespace {

constexpr const char* kWrongValues = "wrong values arrived";

void TryPairs(Communicator& ranks, at::Device device) {
  const at::Tensor numbers = at::arange(1, ranks.size() + 1, at::kFloat);
  const at::Tensor own = numbers.narrow(0, ranks.rank(), 1).to(device);
  if (!ranks.AllGather(own, 0, std::vector<int64_t>(ranks.size(), 1), "").cpu().equal(numbers))
    throw std::runtime_error(kWrongValues);
  ranks.TakeTraffic();
}

void TrySums(Communicator& ranks, at::Device device) {
  // NCCL chooses an algorithm by the size, and each algorithm has links of its own.
  for (const int64_t count : {1, 1 << 16, 1 << 22}) {
    const at::Tensor ones = at::ones({count}, at::dtype(at::kFloat).device(device));
    ranks.AllReduce(ones, "");
    if (!ones.eq(ranks.size()).all().item<bool>()) throw std::runtime_error(kWrongValues);
    if (device.is_cpu()) break;
  }
  ranks.TakeTraffic();
}

class Trials : public std::enable_shared_from_this<Trials> {
 public:
  Trials(Rendezvous rendezvous, Transport transport)
      : rendezvous_(std::move(rendezvous)), transport_(std::move(transport)) {}

  std::unique_ptr<Communicator> Connect(const std::string& name, int rank, int size) {
    const Introductions peers = AwaitRanks("pairs/" + name, rank, size);
    const std::string obstacle = transport_.obstacle ? transport_.obstacle(peers) : "";
    if (!obstacle.empty()) throw std::runtime_error(obstacle);
    std::unique_ptr<Communicator> ranks;
    Try(absl::StrCat("the first transfer between ", size, " ranks (", name, ")"), peers, [&] {
      ranks = transport_.open(name, rank, size);
      TryPairs(*ranks, transport_.device);
    });
    ranks->OnConnectSums([self = shared_from_this(), name, own = ranks.get()] {
      self->Try(absl::StrCat("the first all-reduce between ", own->size(), " ranks (", name, ")"),
                self->AwaitRanks("sums/" + name, own->rank(), own->size()),
                [&] { TrySums(*own, self->transport_.device); });
    });
    if (transport_.log_network && transport_.log_network(peers)) transport_.log_network = nullptr;
    return ranks;
  }

 private:
  Introductions AwaitRanks(const std::string& trial, int rank, int size) const {
    // The work that the device still has queued is not the trial's either.
    at::zeros({1}, transport_.device).cpu();
    const auto key = [&](int of) { return absl::StrCat("ready/", trial, "/", of); };
    rendezvous_.store->Set(key(rank), transport_.introduction);
    Introductions peers(size);
    for (int peer = 0; peer < size; ++peer) peers[peer] = rendezvous_.store->Get(key(peer));
    return peers;
  }

  void Try(const std::string& what, const Introductions& peers,
           const std::function<void()>& trial) const {
    const auto give_up = [&](const std::string& how) {
      const std::string advice = transport_.advice ? transport_.advice(peers) : "";
      const std::string reason = absl::StrCat(what, " ", how, advice.empty() ? "" : ". ", advice);
      if (rendezvous_.give_up) return rendezvous_.give_up(reason);
      LogFatal("tessera", reason);
      std::_Exit(EXIT_FAILURE);
    };
    std::promise<void> ended;
    const std::jthread watchdog([&, end = ended.get_future()] {
      const std::chrono::milliseconds timeout = rendezvous_.first_transfer_timeout;
      if (end.wait_for(timeout) == std::future_status::ready) return;
      give_up("did not end within " + absl::FormatDuration(absl::FromChrono(timeout)));
    });
    try {
      const auto stop_watchdog = c10::make_scope_exit([&] { ended.set_value(); });
      trial();
    } catch (const c10::OutOfMemoryError&) {
      throw;
    } catch (const std::exception& error) {
      const auto* of_torch = dynamic_cast<const c10::Error*>(&error);
      give_up(absl::StrCat(
          "failed: ", of_torch != nullptr ? of_torch->what_without_backtrace() : error.what()));
      throw;
    }
  }

  Rendezvous rendezvous_;
  Transport transport_;
};

}  // namespace

Connector TriedConnector(Rendezvous rendezvous, Transport transport) {
  return std::bind_front(&Trials::Connect,
                         std::make_shared<Trials>(std::move(rendezvous), std::move(transport)));
}

}  // namespace tessera::comm
