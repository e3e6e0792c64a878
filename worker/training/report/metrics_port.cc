#include "worker/training/report/metrics_port.h"

#include <string>
#include <string_view>

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/text_serializer.h>

#include "worker/training/errors.h"
#include "worker/training/report/streams.h"

namespace tessera::training {

MetricsPort::MetricsPort(const Address& address) {
  const auto route = [this](const HttpRequest& request) -> Route {
    return {[this, is_known = request.path == "/metrics"](const HttpBody&, const auto& reply) {
      if (!is_known) return reply->Send({404}, "not found\n");
      reply->Send(MetricsHead(), prometheus::TextSerializer().Serialize(registry_.Collect()));
    }};
  };
  server_ = Require(HttpServer::Start({.address = address}, route));
  QueueLog("metrics are at http://" + server_->address().ToString() + "/metrics");
}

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
