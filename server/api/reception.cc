#include "server/api/reception.h"

#include <utility>

#include <absl/strings/str_cat.h>

#include "server/api/uploads.h"
#include "server/api/validation.h"

namespace tessera::server {

void Reception::Submit(const Call& call, const v1::GenerateRequest& request,
                       const absl::Status& door) {
  loop_.Post([this, call = call, &request, door]() mutable {
    absl::Status status = door;
    status.Update(coordinator_.model().status());
    if (status.ok() && HasUploads(request))
      status =
          CheckMemoryBeforeUploads(request, *coordinator_.model(), coordinator_.memory_limit());
    if (status.ok() && HasUploads(request)) status = Hold(call, request.ByteSizeLong());
    if (!status.ok()) return coordinator_.Submit(call, status);
    if (!HasUploads(request))
      return coordinator_.Submit(call, Validate(request, *coordinator_.model()));

    decoder_.Post([this, call, &request, model = *coordinator_.model()]() mutable {
      absl::StatusOr<Order> order =
          call.reply->is_abandoned() ? absl::CancelledError() : Validate(request, model);
      if (const absl::Status held =
              order.ok() ? Hold(call, order->extras.ByteSizeLong()) : order.status();
          !held.ok())
        order = held;
      loop_.Post([this, call, order = std::move(order)]() mutable {
        coordinator_.Submit(call, std::move(order));
      });
    });
  });
}

void Reception::Submit(const CompletionCall& call, const v1::CompleteRequest& request,
                       const absl::Status& door) {
  loop_.Post([this, call, &request, door] {
    const absl::Status status = door.ok() ? coordinator_.model().status() : door;
    coordinator_.Submit(call, status.ok() ? Validate(request, *coordinator_.model()) : status);
  });
}

absl::Status Reception::Hold(Call& call, size_t bytes) {
  const auto release = [held = held_bytes_, bytes, earlier = call.held](void*) {
    *held -= static_cast<int64_t>(bytes);
  };
  call.held = std::shared_ptr<void>(nullptr, release);
  const int64_t held = *held_bytes_ += static_cast<int64_t>(bytes);
  if (held <= max_held_bytes_) return absl::OkStatus();
  return OverloadedError(absl::StrCat("the pictures of open requests are at their limit of ",
                                      max_held_bytes_, " bytes; try again later"),
                         absl::Seconds(1));
}

}  // namespace tessera::server
