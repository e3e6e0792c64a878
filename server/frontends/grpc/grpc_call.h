#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <absl/status/statusor.h>
#include <google/protobuf/message.h>
#include <grpcpp/generic/async_generic_service.h>

#include "server/frontends/grpc/read_meter.h"
#include "server/runtime/outbox.h"

namespace tessera::server {

// One call of any method, from its headers on, with nothing read until it is asked to. It deletes
// itself some time after it is finished, and so may not be used from then on. Only the callback of
// a read that is under way may finish it.
class GrpcCall final : public grpc::ServerGenericBidiReactor {
 public:
  using OnMessage = std::function<void(absl::StatusOr<std::string>)>;

  GrpcCall(grpc::CallbackServerContext& context, int socket, ReadMeter& meter)
      : context_(context), socket_(socket), meter_(meter) {}

  // Only before gRPC has been given the call.
  void Keep(std::shared_ptr<void> until_done) { kept_.push_back(std::move(until_done)); }
  void set_on_cancel(std::function<void()> task) { on_cancel_ = std::move(task); }
  template <typename Response>
  std::shared_ptr<Outbox<Response>> OpenOutbox() {
    const auto writer = std::make_shared<Writer<Response>>(*this);
    Keep(writer);
    return writer->outbox;
  }

  // Calls `done` once, with the message as it was sent, or with the status to finish the call with
  // at once. That is OUT_OF_RANGE if the client has no more to send. See ReadMeter::Read.
  void Read(int64_t max_bytes, const std::string& key,
            std::shared_ptr<ByteBudget::Reservation> upload, OnMessage done);
  // One at a time. `done` hears whether the client is still there.
  void Write(const google::protobuf::Message& message, std::function<void(bool)> done);
  void FinishWith(const google::protobuf::Message& message);

 private:
  template <typename Response>
  struct Writer {
    explicit Writer(GrpcCall& call) : call(call) {}
    void StartWrite(const std::shared_ptr<const Response>& message) {
      call.Write(*message, [this](bool ok) { outbox->OnWriteDone(ok); });
    }
    void Finish(const grpc::Status& status) { call.Finish(status); }

    GrpcCall& call;
    const std::shared_ptr<Outbox<Response>> outbox = std::make_shared<Outbox<Response>>(this);
  };

  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnCancel() override;
  void OnDone() override { delete this; }

  grpc::CallbackServerContext& context_;
  const int socket_;
  ReadMeter& meter_;
  std::vector<std::shared_ptr<void>> kept_;
  std::function<void()> on_cancel_;
  OnMessage on_message_;
  std::function<void(bool)> on_written_;
  grpc::ByteBuffer input_;
  grpc::ByteBuffer output_;
};

}  // namespace tessera::server
