#include "worker/training/report/metrics_port.h"

#include <microhttpd.h>
#include <netdb.h>

#include <string>
#include <string_view>

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/text_serializer.h>

#include "worker/training/errors.h"
#include "worker/training/report/streams.h"

namespace tessera::training {
namespace {

MHD_Result AnswerScrape(void* registry, MHD_Connection* connection, const char* path,
                        const char* /*method*/, const char* /*version*/, const char* /*body*/,
                        size_t* /*body_size*/, void** /*state*/) {
  const bool is_known = std::string_view(path) == "/metrics";
  std::string text = is_known ? prometheus::TextSerializer().Serialize(
                                    static_cast<prometheus::Registry*>(registry)->Collect())
                              : "not found\n";
  MHD_Response* response =
      MHD_create_response_from_buffer(text.size(), text.data(), MHD_RESPMEM_MUST_COPY);
  MHD_add_response_header(response, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
  const MHD_Result queued =
      MHD_queue_response(connection, is_known ? MHD_HTTP_OK : MHD_HTTP_NOT_FOUND, response);
  MHD_destroy_response(response);
  return queued;
}

}  // namespace

MetricsPort::MetricsPort(Address address) {
  constexpr unsigned kIdleSeconds = 30;
  addrinfo* found = nullptr;
  if (getaddrinfo(address.host.c_str(), absl::StrCat(address.port).c_str(), nullptr, &found) == 0) {
    const unsigned flags = MHD_USE_AUTO_INTERNAL_THREAD |
                           (found->ai_family == AF_INET6 ? MHD_USE_DUAL_STACK : MHD_NO_FLAG);
    daemon_ = MHD_start_daemon(flags, address.port, nullptr, nullptr, AnswerScrape, &registry_,
                               MHD_OPTION_SOCK_ADDR, found->ai_addr, MHD_OPTION_CONNECTION_TIMEOUT,
                               kIdleSeconds, MHD_OPTION_END);
    freeaddrinfo(found);
  }
  if (daemon_ == nullptr) {
    Fail("--http ", address.ToString(), ": cannot listen there; is the port in use?");
  }
  address.port = MHD_get_daemon_info(daemon_, MHD_DAEMON_INFO_BIND_PORT)->port;
  QueueLog("metrics are at http://" + address.ToString() + "/metrics");
}

MetricsPort::~MetricsPort() { MHD_stop_daemon(daemon_); }

void MetricsPort::Show(std::span<const float> losses, const Figures& figures) {
  prometheus::Counter& steps = prometheus::BuildCounter()
                                   .Name("tessera_train_steps_total")
                                   .Help("Steps done, those before a checkpoint too.")
                                   .Register(registry_)
                                   .Add({});
  const auto set = [&](const std::string& name, const char* help, double value,
                       const prometheus::Labels& labels) {
    prometheus::BuildGauge()
        .Name("tessera_train_" + name)
        .Help(help)
        .Register(registry_)
        .Add(labels)
        .Set(value);
  };
  set("loss", "The last step's.", losses.back(), {});
  int rank = 0;
  for (const RankFigures& own : figures.ranks()) {
    const prometheus::Labels labels = {{"rank", std::to_string(rank++)}};
    set("step_seconds", "The mean after warm-up.", own.seconds, labels);
    set("step_flops", "Floating-point operations in a step.", own.flops, labels);
    set("peak_bytes", "The most memory that tensors have taken.", own.peak_bytes, labels);
    set("saved_activation_bytes", "The most held for backward passes.", own.saved_bytes, labels);
  }
  steps.Increment(static_cast<double>(losses.size()) - steps.Value());
}

}  // namespace tessera::training
