#include "server/requests/request_processor.h"

#include <future>
#include <list>

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include "common/media/image.h"
#include "server/requests/uploads.h"
#include "tests/support/fake_stream.h"

namespace tessera::server {
namespace {

// One worker has loaded a model and never takes a step, so that requests stay open.
class RequestProcessorTest : public ::testing::Test {
 protected:
  static constexpr int kSide = 64;
  static constexpr int kPixelBytes = 3 * kSide * kSide;

  struct Caller {
    v1::GenerateRequest request;
    // OK at the first progress, or why the request was refused.
    std::promise<grpc::Status> verdict;
    bool is_admitted = false;
    testing::FakeStream<v1::GenerateResponse> stream{[this](const auto&) {
                                                       if (!std::exchange(is_admitted, true))
                                                         verdict.set_value(grpc::Status::OK);
                                                     },
                                                     [this](const grpc::Status& status) {
                                                       if (!is_admitted) verdict.set_value(status);
                                                     }};
  };

  void SetUp() override {
    loop.Post([this] {
      coordinator.Start({});
      wire::Hello hello;
      hello.set_version(TESSERA_VERSION);
      wire::WorkerMessage ready;
      EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(
          "schedulers: 'euler' default_strength: 1 default_inpaint_strength: 1 "
          "defaults { width: 8 height: 8 steps: 1 scheduler: 'euler' } "
          "limits { size_multiple: 8 max_steps: 1 }",
          ready.mutable_ready()->mutable_model()));
      coordinator.Attach(hello, worker.outbox()).value()(&ready);
    });
  }

  void TearDown() override {
    loop.Post([this] { coordinator.Stop(); });
    loop.Stop();
  }

  static std::string BlackPng() {
    const std::vector<uint8_t> black(kPixelBytes);
    return media::Encode(black.data(), {kSide, kSide}, {}).value();
  }

  std::future<grpc::Status> Start(const std::string& image, v1::Priority priority,
                                  const std::string& key) {
    Caller& caller = callers.emplace_back();
    caller.request.set_image(image);
    caller.request.set_priority(priority);
    std::future<grpc::Status> verdict = caller.verdict.get_future();
    processor.Submit({"test", caller.stream.outbox(), nullptr, key}, caller.request,
                     absl::OkStatus());
    return verdict;
  }

  absl::Status Submit(const std::string& image) {
    return FromGrpc(Start(image, v1::PRIORITY_NORMAL, "").get());
  }

  Metrics metrics;
  EventLoop loop;
  testing::FakeStream<wire::CoordinatorMessage> worker{[](const auto&) {}, [](const auto&) {}};
  std::list<Caller> callers;
  Coordinator coordinator{{}, loop, metrics, {[] {}, nullptr}};
  RequestProcessor processor{loop, coordinator, /*max_held_bytes=*/kPixelBytes * 5 / 2};
};

TEST_F(RequestProcessorTest, CountsDecodedImagesUntilTheirRequestsEnd) {
  const std::string png = BlackPng();
  EXPECT_EQ(Submit(png), absl::OkStatus());
  EXPECT_EQ(Submit(png), absl::OkStatus());
  const absl::Status third = Submit(png);
  EXPECT_THAT(third.ToString(), ::testing::HasSubstr("at their limit of 30720 bytes"));
  EXPECT_EQ(RetryDelayOf(third), absl::Seconds(1));
  EXPECT_EQ(Submit(""), absl::OkStatus());

  processor.Cancel(callers.front().stream.outbox());
  EXPECT_EQ(Submit(png), absl::OkStatus());
}

TEST_F(RequestProcessorTest, CountsFilesBeforeItDecodesThem) {
  EXPECT_TRUE(absl::IsResourceExhausted(Submit(std::string(size_t{3} * kPixelBytes, '.'))));
  EXPECT_TRUE(absl::IsInvalidArgument(Submit(".")));
}

TEST_F(RequestProcessorTest, SlowDecodingHoldsUpNoOtherPriorityOrKeyAndNobodyWhoHasGone) {
  std::promise<void> slow;  // Until the test ends.
  processor.decoders().Post({"busy"}, [end = slow.get_future().share()] { end.wait(); });
  std::future<grpc::Status> behind = Start(BlackPng(), v1::PRIORITY_NORMAL, "busy");
  EXPECT_TRUE(Start(BlackPng(), v1::PRIORITY_HIGH, "busy").get().ok());
  EXPECT_TRUE(Start(BlackPng(), v1::PRIORITY_NORMAL, "other").get().ok());
  EXPECT_EQ(behind.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
  processor.Cancel(callers.front().stream.outbox());
  EXPECT_EQ(behind.get().error_code(), grpc::CANCELLED);
}

TEST_F(RequestProcessorTest, DecodingStopsBetweenImages) {
  ASSERT_EQ(Submit(""), absl::OkStatus());  // The model is known by now.
  JobSpec spec;
  spec.mutable_generate()->set_image(BlackPng());
  spec.mutable_generate()->set_mask("never looked at");
  int asked = 0;
  EXPECT_EQ(DecodeUploads(spec, *coordinator.models().default_model()->info,
                          [&] { return ++asked == 2; }),
            absl::CancelledError());
}

}  // namespace
}  // namespace tessera::server
