#include "server/metrics/trace_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <absl/strings/match.h>
#include <gmock/gmock.h>

#include "tests/support/eventually.h"
#include "tests/support/files.h"

namespace tessera::server {
namespace {

class TraceFileTest : public ::testing::Test {
 protected:
  // About 90 bytes each.
  static worker::v1::PlanDone Spans(int count) {
    worker::v1::PlanDone report;
    while (count-- > 0) report.add_spans()->set_name("step");
    return report;
  }
  static auto CutShort(const std::string& cause) {
    return ::testing::HasSubstr("trace.json is cut short: " + cause);
  }

  testing::ScratchFolder scratch;
  const std::filesystem::path file = scratch / "trace.json";
};

TEST_F(TraceFileTest, FileThatCannotGrowKeepsItsWholeEvents) {
  TraceFile trace(file, 1);
  trace.Add(0, Spans(1));
  ASSERT_TRUE(testing::Eventually([&] {
    return std::filesystem::exists(file) && absl::StrContains(testing::ReadFile(file), "step");
  }));
  const std::string whole = testing::ReadFile(file);

  rlimit before = {};
  getrlimit(RLIMIT_FSIZE, &before);
  // Far above what the test's own output may come to, should that be a file.
  const rlimit small = {size_t{4} << 20, before.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  trace.Add(0, Spans(70'000));
  const absl::Status status = trace.Close(absl::Minutes(1));
  setrlimit(RLIMIT_FSIZE, &before);
  EXPECT_THAT(status.ToString(), CutShort("File too large"));
  EXPECT_EQ(testing::ReadFile(file), whole);
}

TEST_F(TraceFileTest, PipeThatNobodyOpensHoldsUpNothing) {
  ASSERT_EQ(mkfifo(file.c_str(), 0600), 0);
  TraceFile trace(file, 1);
  trace.Add(0, Spans(1));
  EXPECT_THAT(trace.Close(absl::Milliseconds(10)).ToString(), CutShort("its disk or its reader"));
  EXPECT_THAT(testing::ReadFile(file), ::testing::EndsWith("}}\n]\n"));
}

TEST_F(TraceFileTest, PipeThatNobodyReadsHoldsUpNothingAndTakesBoundedMemory) {
  ASSERT_EQ(mkfifo(file.c_str(), 0600), 0);
  TraceFile trace(file, 1, /*most_unwritten=*/10'000);
  const int reader = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  for (int plan = 0; plan < 500; ++plan) trace.Add(0, Spans(50));
  EXPECT_THAT(trace.Close(absl::ZeroDuration()).ToString(), CutShort("more than 10000 bytes wait"));
  close(reader);
}

TEST_F(TraceFileTest, ReaderThatLeavesEndsTheTraceAndNotTheProcess) {
  ASSERT_EQ(mkfifo(file.c_str(), 0600), 0);
  TraceFile trace(file, 1);
  close(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  EXPECT_THAT(trace.Close(absl::Minutes(1)).ToString(), CutShort("Broken pipe"));
}

}  // namespace
}  // namespace tessera::server
