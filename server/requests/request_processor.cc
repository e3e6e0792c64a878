#include "server/requests/request_processor.h"

#include <utility>

#include "server/requests/uploads.h"
#include "server/requests/validation.h"

namespace tessera::server {

void RequestProcessor::Submit(Call call, v1::GenerateRequest request,
                              const absl::Status& admitted) {
  loop_.Post([this, call = std::move(call), request = std::move(request), admitted]() mutable {
    call.held = nullptr;
    absl::Status status = admitted;
    status.Update(coordinator_.model().status());
    if (call.reply->is_abandoned()) status.Update(absl::CancelledError());
    if (status.ok() && HasUploads(request))
      status =
          CheckMemoryBeforeUploads(request, *coordinator_.model(), coordinator_.memory_limit());
    if (!status.ok()) return coordinator_.Submit(call, status);
    if (HasUploads(request)) return Decode(std::move(call), std::move(request));
    coordinator_.Submit(call, Validate(request, *coordinator_.model()));
  });
}

void RequestProcessor::Decode(Call call, v1::GenerateRequest request) {
  const std::shared_ptr<ByteBudget::Reservation> held = held_.Reserve(call.key);
  const absl::Status room = held->Resize(static_cast<int64_t>(request.SpaceUsedLong()));
  if (!room.ok()) return coordinator_.Submit(call, room);
  call.held = held;
  const FairExecutor::Owner owner = {call.key, PriorityOf(request.priority()), call.reply.get()};
  decoders_.Post(owner, [this, call = std::move(call), request = std::move(request),
                         held = held.get(), model = *coordinator_.model()]() mutable {
    const auto is_cancelled = [&] { return call.reply->is_abandoned(); };
    absl::StatusOr<Order> order = Validate(request, model, is_cancelled);
    if (order.ok()) {
      const absl::Status decoded = held->Resize(static_cast<int64_t>(order->extras.ByteSizeLong()));
      if (!decoded.ok()) order = decoded;
    }
    loop_.Post([this, call = std::move(call), order = std::move(order)]() mutable {
      coordinator_.Submit(call, std::move(order));
    });
  });
}

void RequestProcessor::Submit(CompletionCall call, v1::CompleteRequest request,
                              const absl::Status& admitted) {
  loop_.Post([this, call = std::move(call), request = std::move(request), admitted]() mutable {
    call.held = nullptr;
    const absl::Status status = admitted.ok() ? coordinator_.model().status() : admitted;
    coordinator_.Submit(call, status.ok() ? Validate(request, *coordinator_.model()) : status);
  });
}

}  // namespace tessera::server
