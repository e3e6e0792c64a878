#include "server/frontends/grpc/shared_buffer.h"

#include <array>
#include <vector>

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream.h>

namespace tessera::server {
namespace {

using SharedMessage = std::shared_ptr<const google::protobuf::Message>;

// Protobuf copies a string into the block that it has if it fits, and offers any other as it lies.
class SliceStream final : public google::protobuf::io::ZeroCopyOutputStream {
 public:
  explicit SliceStream(const SharedMessage& message) : message_(message) {}

  bool Next(void** data, int* size) override {
    CloseBlock();
    *data = block_.data();
    *size = used_ = static_cast<int>(block_.size());
    return true;
  }
  void BackUp(int count) override { used_ -= count; }
  int64_t ByteCount() const override { return closed_bytes_ + used_; }

  bool AllowsAliasing() const override { return true; }
  bool WriteAliasedRaw(const void* data, int size) override {
    CloseBlock();
    const auto release = [](void* owner) { delete static_cast<SharedMessage*>(owner); };
    slices_.emplace_back(const_cast<void*>(data), size, release, new SharedMessage(message_));
    closed_bytes_ += size;
    return true;
  }

  grpc::ByteBuffer Finish() {
    CloseBlock();
    return {slices_.data(), slices_.size()};
  }

 private:
  void CloseBlock() {
    if (used_ > 0) slices_.emplace_back(block_.data(), used_);
    closed_bytes_ += std::exchange(used_, 0);
  }

  const SharedMessage& message_;
  std::array<char, 4096> block_ = {};
  int used_ = 0;
  int64_t closed_bytes_ = 0;
  std::vector<grpc::Slice> slices_;
};

}  // namespace

grpc::ByteBuffer SharedBufferOf(const SharedMessage& message) {
  SliceStream slices(message);
  {
    google::protobuf::io::CodedOutputStream coded(&slices);
    coded.EnableAliasing(true);
    message->SerializeToCodedStream(&coded);
  }
  return slices.Finish();
}

}  // namespace tessera::server
