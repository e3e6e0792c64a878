#include "server/frontends/grpc/shared_buffer.h"

#include <gtest/gtest.h>

#include "tessera/worker/v1/worker.pb.h"

namespace tessera::server {
namespace {

TEST(SharedBuffer, PointsAtEachUploadAndOutlivesItsOwner) {
  for (const size_t bytes : {0, 100, 4090, 4096, 5000, 3 << 20}) {
    auto message = std::make_shared<worker::v1::CoordinatorMessage>();
    v1::GenerateRequest& request = *message->mutable_spec()->mutable_generate();
    request.set_prompt(std::string(9000, 'p'));
    request.set_image(std::string(bytes, 'i'));
    request.add_controls()->set_image(std::string(bytes, 'c'));
    request.set_quality(7);
    const std::set<const void*> uploads = {request.image().data(),
                                           request.controls(0).image().data()};
    const std::string expected = message->SerializeAsString();

    const grpc::ByteBuffer buffer = SharedBufferOf(message);
    message.reset();
    std::vector<grpc::Slice> slices;
    ASSERT_TRUE(buffer.Dump(&slices).ok());
    std::string sent;
    size_t shared = 0;
    for (const grpc::Slice& slice : slices) {
      sent.append(slice.begin(), slice.end());
      shared += uploads.count(slice.begin());
    }
    EXPECT_TRUE(sent == expected) << bytes;
    EXPECT_TRUE(bytes < 5000 || shared == 2) << bytes;
  }
}

}  // namespace
}  // namespace tessera::server
