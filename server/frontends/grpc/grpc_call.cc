#include "server/frontends/grpc/grpc_call.h"

namespace tessera::server {
namespace {

grpc::ByteBuffer BufferOf(const google::protobuf::Message& message) {
  grpc::Slice whole(message.ByteSizeLong());
  message.SerializeWithCachedSizesToArray(const_cast<uint8_t*>(whole.begin()));
  return {&whole, 1};
}

std::string TakeBytes(grpc::ByteBuffer& buffer) {
  std::string bytes;
  bytes.reserve(buffer.Length());
  std::vector<grpc::Slice> slices;
  (void)buffer.Dump(&slices);
  buffer.Clear();
  for (const grpc::Slice& slice : slices)
    bytes.append(reinterpret_cast<const char*>(slice.begin()), slice.size());
  return bytes;
}

}  // namespace

void GrpcCall::Read(int64_t max_bytes, const std::string& key,
                    std::shared_ptr<ByteBudget::Reservation> upload, OnMessage done) {
  on_message_ = std::move(done);
  // The call may be gone before a refusal returns, so that keeps its own copy.
  meter_.Add(this, {socket_, max_bytes, key, std::move(upload), [this] { StartRead(&input_); },
                    on_message_});
}

void GrpcCall::OnReadDone(bool ok) {
  const OnMessage done = std::exchange(on_message_, nullptr);
  if (!meter_.End(this, static_cast<int64_t>(input_.Length()))) return input_.Clear();
  if (ok) return done(TakeBytes(input_));
  done(context_.IsCancelled() ? absl::CancelledError()
                              : absl::OutOfRangeError("the call ended without a whole request"));
}

void GrpcCall::Write(const google::protobuf::Message& message, std::function<void(bool)> done) {
  on_written_ = std::move(done);
  output_ = BufferOf(message);
  StartWrite(&output_);
}

void GrpcCall::OnWriteDone(bool ok) {
  output_.Clear();
  std::exchange(on_written_, nullptr)(ok);
}

void GrpcCall::FinishWith(const google::protobuf::Message& message) {
  output_ = BufferOf(message);
  StartWriteAndFinish(&output_, {}, grpc::Status::OK);
}

void GrpcCall::OnCancel() {
  if (on_cancel_) on_cancel_();
  meter_.Cancel(this);
}

}  // namespace tessera::server
