#include "server/cluster/generation.h"

#include <gtest/gtest.h>

namespace tessera::server {
namespace {

// In gRPC's place: a client that reads only when told to.
struct FakeReactor {
  void StartWrite(const v1::GenerateResponse* message) {
    EXPECT_FALSE(std::exchange(writing, true)) << "gRPC takes one write at a time";
    messages.push_back(*message);
  }
  void Finish(const grpc::Status& status) { endings.push_back(status.error_code()); }
  void ReadAll() {
    while (std::exchange(writing, false)) outbox->OnWriteDone(/*ok=*/true);
  }

  ReplyOutbox outbox = std::make_shared<Outbox<v1::GenerateResponse>>(this);
  bool writing = false;
  std::vector<v1::GenerateResponse> messages;
  std::vector<grpc::StatusCode> endings;
};

class GenerationTest : public ::testing::Test {
 protected:
  void Step(int completed) {
    worker::v1::JobProgress progress;
    progress.set_completed_steps(completed);
    progress.set_total_steps(2);
    generation.RecordStep(0, progress, {});
  }
  void Picture(const std::string& png) {
    worker::v1::Picture picture;
    picture.set_file(png);
    generation.RecordPicture(0, std::move(picture));
  }

  FakeReactor client;
  Generation generation{{"test", client.outbox}, Order(), absl::UnixEpoch()};
};

TEST_F(GenerationTest, LargePictureFitsAClientWithDefaultLimits) {
  std::string png((5 << 20) + 1, 'a');
  png.back() = 'z';
  Step(2);
  Picture(png);
  ASSERT_TRUE(generation.TryDeliver(0));
  generation.Finish(absl::OkStatus(), absl::FromUnixSeconds(3));
  EXPECT_TRUE(client.endings.empty());
  client.ReadAll();

  std::string received;
  for (const v1::GenerateResponse& message : client.messages) {
    EXPECT_LT(message.ByteSizeLong(), 4 << 20);
    received += message.chunk().data();
  }
  EXPECT_TRUE(received == png);
  EXPECT_EQ(client.messages.front().image().byte_count(), png.size());
  EXPECT_EQ(client.messages.back().summary().total_seconds(), 3);
  EXPECT_EQ(client.endings, std::vector{grpc::StatusCode::OK});
}

TEST_F(GenerationTest, PictureWaitsForEveryRanksLastReport) {
  Step(1);
  Picture("png");
  EXPECT_FALSE(generation.TryDeliver(0));
  Step(2);
  EXPECT_TRUE(generation.TryDeliver(0));
  EXPECT_TRUE(generation.all_delivered());
}

TEST_F(GenerationTest, ClientThatIsGoneIsFinishedOnce) {
  generation.SendProgress(0);
  generation.SendProgress(0);
  client.outbox->OnWriteDone(/*ok=*/false);
  generation.Finish(absl::CancelledError(), absl::UnixEpoch());
  client.outbox->Finish(absl::OkStatus());
  EXPECT_EQ(client.messages.size(), 1);
  EXPECT_EQ(client.endings, std::vector{grpc::StatusCode::CANCELLED});
}

}  // namespace
}  // namespace tessera::server
