// Between the worker protocol's messages and the engine's plain structs.
#pragma once

#include <absl/status/statusor.h>

#include "tessera/worker/v1/worker.pb.h"
#include "worker/engine/messages.h"

namespace tessera::rpc {

namespace wire = ::tessera::worker::v1;

// Those that a rank has been sent and is to keep, by request.
using Specs = std::map<uint64_t, std::shared_ptr<const JobSpec>>;

absl::StatusOr<engine::Setup> FromWire(const wire::Setup& setup, int rank);
engine::Plan FromWire(const wire::Plan& plan, const Specs& specs);
tasks::LoraHold FromWire(const wire::LoraHold& hold);

wire::WorkerMessage ToWire(const v1::ModelInfo& model, const engine::Usage& usage);
wire::WorkerMessage ToWire(const engine::PlanDone& report);
wire::WorkerMessage ToWire(engine::EncodedImage image);
wire::WorkerMessage ToWire(const wire::Piece& piece);
wire::WorkerMessage ToWire(const absl::Status& failure);

}  // namespace tessera::rpc
