#include "worker/training/report/metrics_port.h"

#include <csignal>
#include <string>

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/thread.h>
#include <netinet/in.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/text_serializer.h>

#include "common/log.h"
#include "worker/training/errors.h"

namespace tessera::training {
namespace {

void SendMetrics(evhttp_request* request, void* registry) {
  const std::string body = prometheus::TextSerializer().Serialize(
      static_cast<prometheus::Registry*>(registry)->Collect());
  evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
                    "text/plain; version=0.0.4; charset=utf-8");
  evbuffer_add(evhttp_request_get_output_buffer(request), body.data(), body.size());
  evhttp_send_reply(request, HTTP_OK, /*reason=*/nullptr, /*databuf=*/nullptr);
}

}  // namespace

MetricsPort::MetricsPort(Address address)
    : events_(nullptr, event_base_free), http_(nullptr, evhttp_free) {
  std::signal(SIGPIPE, SIG_IGN);  // A scraper that hangs up must not end the run.
  evthread_use_pthreads();
  events_.reset(event_base_new());
  http_.reset(evhttp_new(events_.get()));
  evhttp_set_allowed_methods(http_.get(), EVHTTP_REQ_GET);
  evhttp_set_timeout(http_.get(), /*timeout=*/30);
  evhttp_set_max_headers_size(http_.get(), 16 << 10);
  evhttp_set_max_body_size(http_.get(), 0);
  evhttp_set_cb(http_.get(), "/metrics", SendMetrics, &registry_);
  evhttp_bound_socket* socket =
      evhttp_bind_socket_with_handle(http_.get(), address.host.c_str(), address.port);
  if (socket == nullptr)
    Fail("--http ", address.ToString(), ": cannot listen there; is it in use?");
  sockaddr_in6 bound = {};  // IPv4's port lies in the same place.
  socklen_t size = sizeof bound;
  getsockname(evhttp_bound_socket_get_fd(socket), reinterpret_cast<sockaddr*>(&bound), &size);
  address.port = ntohs(bound.sin6_port);
  Log("metrics are at http://" + address.ToString() + "/metrics");
  thread_ = std::thread(event_base_dispatch, events_.get());
}

MetricsPort::~MetricsPort() {
  event_base_loopexit(events_.get(), nullptr);
  thread_.join();
}

void MetricsPort::Show(std::span<const float> losses, double gradient_norm,
                       const Figures& figures) {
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
  set("gradient_norm", "The last step's, before clipping.", gradient_norm, {});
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
