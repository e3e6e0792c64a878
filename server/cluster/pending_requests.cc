#include "server/cluster/pending_requests.h"

namespace tessera::server {

bool PendingRequests::Add(const Request& request) {
  pending_[request->client()] = request;
  loader_.WhenReady(request->model(), request->client(),
                    [this, weak = std::weak_ptr(request)](const absl::Status& status) {
                      if (const Request open = weak.lock())
                        status.ok() ? CountChunks(open) : Release(open->client(), status);
                    });
  return pending_.contains(request->client());
}

void PendingRequests::CountChunks(const Request& request) {
  if (!request->spec().has_generate()) return Release(request->client(), absl::OkStatus());
  const ServedModel& model = *request->model();
  // Only a UNet's prompts come in chunks.
  if (model.info->band_multiple() == 0) return ReadLoras(request);
  questions_.CountChunks(model.id, request->spec(),
                         [this, weak = std::weak_ptr(request)](int chunks) {
                           const Request open = weak.lock();
                           if (!open) return;
                           open->set_text_chunks(chunks);
                           ReadLoras(open);
                         });
}

void PendingRequests::ReadLoras(const Request& request) {
  const ServedModel& model = *request->model();
  const absl::Status fits = model.memory.Check(ShapeOf(request->spec()), model.info->limits());
  if (!fits.ok()) return Release(request->client(), fits);
  // An admission would read what its rank lacks, and all its team's steps would wait for that.
  questions_.ReadLoras(model.id, request->spec().generate(), [this, weak = std::weak_ptr(request)] {
    if (const Request open = weak.lock()) Release(open->client(), absl::OkStatus());
  });
}

void PendingRequests::Release(const void* client, const absl::Status& status) {
  const auto entry = pending_.extract(client);
  if (entry) done_(entry.mapped(), status.ok() ? entry.mapped()->model()->failure : status);
}

void PendingRequests::Cancel(const void* client) { Release(client, absl::CancelledError()); }

void PendingRequests::EndAll(const absl::Status& status) {
  while (!pending_.empty()) Release(pending_.begin()->first, status);
}

}  // namespace tessera::server
