// Between the worker protocol's messages and the engine's plain structs.
#pragma once

#include <absl/status/statusor.h>

#include "tessera/worker/v1/worker.pb.h"
#include "worker/engine/engine.h"

namespace tessera::rpc {

namespace wire = ::tessera::worker::v1;

// Those that a rank has been sent and is to keep, by request.
using Specs = std::map<uint64_t, std::shared_ptr<const JobSpec>>;

absl::StatusOr<engine::Setup> FromWire(const wire::Setup& setup, int rank);
engine::Plan FromWire(const wire::Plan& plan, const Specs& specs);
tasks::LoraHold FromWire(const wire::LoraHold& hold);

// What the rank at `place` says of the default model, and of any other in answer to `order`.
wire::WorkerMessage ToWire(const engine::ModelDescription& model, const Coordinates& place,
                           const engine::Usage& usage);
wire::WorkerMessage ToWire(const wire::ModelOrder& order,
                           const absl::StatusOr<engine::ModelDescription>& model,
                           const Coordinates& place, const engine::Usage& usage);
wire::WorkerMessage ToWire(const engine::PlanDone& report);
wire::WorkerMessage ToWire(engine::EncodedImage image);
wire::WorkerMessage ToWire(const wire::Piece& piece);
wire::WorkerMessage ToWire(const absl::Status& failure);

}  // namespace tessera::rpc
