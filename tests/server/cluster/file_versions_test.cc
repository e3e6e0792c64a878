#include <gmock/gmock.h>

#include "server/cluster/lora_holds.h"
#include "server/cluster/served_files.h"

namespace tessera::server {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

ServedFiles::Files Loaded(const std::vector<std::pair<std::string, uint64_t>>& digests) {
  ServedFiles::Files files;
  for (const auto& [path, digest] : digests) {
    worker::v1::LoadedFile& file = *files.Add();
    file.set_path(path);
    file.set_digest(digest);
  }
  return files;
}

TEST(ServedFiles, AreThoseOfTheFirstGroupThatAgrees) {
  ServedFiles served;
  const auto refusal = served.Admit({{0, Loaded({{"a", 7}})}, {1, Loaded({{"a", 1}})}});
  ASSERT_TRUE(refusal);
  EXPECT_EQ(refusal->rank, 1);
  EXPECT_FALSE(served.Admit(
      {{0, Loaded({{"a", 1}, {"b", 2}})}, {1, Loaded({{"/elsewhere/a", 1}, {"b", 2}})}}));
  for (const auto& [files, message] :
       {std::pair(Loaded({{"a", 1}, {"b", 3}}), ": b has other contents"),
        {Loaded({{"a", 2}, {"b", 1}}), ": a has other contents"},
        {Loaded({{"a", 1}, {"c", 3}}), ": c is read in place of b"},
        {Loaded({{"a", 1}}), ": b is gone"},
        {Loaded({{"a", 1}, {"b", 2}, {"c", 3}}), ": c is new"}}) {
    EXPECT_THAT(served.Admit({{2, files}}).value().cause.ToString(), HasSubstr(message));
  }
}

class LoraHoldsTest : public ::testing::Test {
 protected:
  static constexpr JobId kRequest = 5;
  static constexpr ModelId kModel = 2;

  worker::v1::LoraHold Admit(JobId job, int jobs) {
    worker::v1::Admission admission;
    admission.set_job(job);
    JobSpec spec;
    spec.set_request(kRequest);
    spec.mutable_generate()->set_count(jobs);
    spec.mutable_generate()->add_loras()->set_name("ink");
    holds.OnAdmission(kModel, spec, admission);
    return admission.lora_hold();
  }

  std::map<JobId, absl::Status> Report(uint64_t digest) {
    worker::v1::PlanDone report;
    worker::v1::LoraHold& taken = *report.add_lora_holds();
    taken.set_request(kRequest);
    worker::v1::LoraVersion& version = *taken.add_versions();
    version.set_name("ink");
    version.set_digest(digest);
    return holds.OnPlanDone(report);
  }

  std::vector<worker::v1::LoraHold> sent;
  LoraHolds holds{[this](const auto& message) { sent.push_back(message.lora_hold()); }};
};

TEST_F(LoraHoldsTest, EveryGroupHoldsTheFirstJobsVersionUntilTheEnd) {
  EXPECT_EQ(Admit(kRequest, 3).versions_size(), 0);
  EXPECT_THAT(Report(7), IsEmpty());
  EXPECT_EQ(Admit(kRequest + 1, 3).versions().at(0).digest(), 7);
  EXPECT_THAT(Report(7), IsEmpty());
  holds.OnModelRead(0);
  holds.OnModelRead(kModel);
  holds.OnRequestEnded(kRequest);
  EXPECT_THAT(Report(8), IsEmpty());
  holds.OnModelRead(kModel);

  ASSERT_EQ(sent.size(), 3);
  EXPECT_EQ(sent[0].versions().at(0).digest(), 7);
  EXPECT_EQ(sent[1].versions().at(0).digest(), 7);
  EXPECT_EQ(sent[2].request(), kRequest);
  EXPECT_EQ(sent[2].versions_size(), 0);
  for (const worker::v1::LoraHold& hold : sent) EXPECT_EQ(hold.model(), kModel);
}

TEST_F(LoraHoldsTest, ReplicasThatBeganWithTwoVersionsEndTheRequest) {
  Admit(kRequest, 2);
  Admit(kRequest + 1, 2);
  Report(7);
  EXPECT_THAT(sent, IsEmpty());  // No job is left for another group.
  EXPECT_THAT(Report(8).at(kRequest).ToString(), HasSubstr("ABORTED: lora ink: its file was"));
}

}  // namespace
}  // namespace tessera::server
