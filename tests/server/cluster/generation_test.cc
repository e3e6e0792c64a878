#include "server/cluster/generation.h"

#include <gmock/gmock.h>

#include "server/cluster/completion.h"
#include "tests/support/fake_stream.h"

namespace tessera::server {
namespace {

// In gRPC's place: a client that reads only when told to.
struct FakeReactor {
  void StartWrite(const std::shared_ptr<const v1::GenerateResponse>& message) {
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
  void Deliver(const std::string& png) {
    worker::v1::EncodedImage image;
    image.set_file(png);
    generation.RecordImage(0, std::move(image));
  }

  FakeReactor client;
  Generation generation{
      {"test", client.outbox}, ResolveRequest(v1::GenerateRequest(), {}), absl::UnixEpoch()};
};

TEST_F(GenerationTest, LargeImageFitsAClientWithDefaultLimits) {
  std::string png((5 << 20) + 1, 'a');
  png.back() = 'z';
  Step(2);
  Deliver(png);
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

TEST_F(GenerationTest, ImageWaitsForEveryRanksLastReport) {
  Step(1);
  Deliver("png");
  EXPECT_FALSE(generation.TryDeliver(0));
  Step(2);
  EXPECT_TRUE(generation.TryDeliver(0));
  EXPECT_TRUE(generation.all_delivered());
}

TEST(Video, StreamsEachFrameOnceThroughAReplayAndHoldsBackOnlyTheLast) {
  FakeReactor client;
  v1::GenerateRequest request;
  request.set_frames(4);
  Generation video({"test", client.outbox}, ResolveRequest(request, {}), absl::UnixEpoch());
  const auto decode = [&](int frames) {
    video.Admit(0, absl::ZeroDuration());
    for (int frame = 0; frame < frames; ++frame) {
      worker::v1::EncodedImage image;
      image.set_frame(frame);
      image.set_file(std::to_string(frame));
      video.RecordImage(0, std::move(image));
    }
  };
  const auto received = [&] {
    client.ReadAll();
    std::string frames;
    for (const v1::GenerateResponse& message : client.messages)
      frames += message.has_image() ? std::to_string(message.image().frame()) + "="
                                    : message.chunk().data() + " ";
    return frames;
  };
  decode(2);
  EXPECT_EQ(received(), "0=0 1=1 ");
  decode(4);
  EXPECT_FALSE(video.TryDeliver(0));
  EXPECT_EQ(received(), "0=0 1=1 2=2 ");
  video.RecordStep(0, {}, {});
  EXPECT_TRUE(video.TryDeliver(0));
  EXPECT_EQ(received(), "0=0 1=1 2=2 3=3 ");
}

TEST(Completion, HasAReplayRepeatTheTokensThatWereSentAndWaitsForTheLastReport) {
  testing::FakeStream<v1::CompleteResponse> client([](const auto&) {}, [](const auto&) {});
  Completion text({"test", client.outbox()}, {}, absl::UnixEpoch());
  const auto piece = [&](int number, v1::Ending ending = v1::ENDING_UNSPECIFIED) {
    worker::v1::Piece made;
    made.set_number(number);
    made.mutable_piece()->set_token(10 * number);
    made.set_ending(ending);
    return text.RecordPiece(made);
  };
  EXPECT_TRUE(piece(1));
  EXPECT_THAT(text.Admit(0, absl::ZeroDuration()).given_tokens(), ::testing::ElementsAre(10));
  EXPECT_FALSE(piece(1));
  EXPECT_TRUE(piece(2, v1::ENDING_END_TOKEN));
  EXPECT_FALSE(text.TryDeliver(0));
  worker::v1::JobProgress progress;
  progress.set_completed_steps(2);
  text.RecordStep(0, progress, {});
  EXPECT_TRUE(text.TryDeliver(0));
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
