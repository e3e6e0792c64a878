#include "worker/diagnostics/self_test_run.h"

#include <unistd.h>

#include <cmath>
#include <csignal>
#include <stdexcept>

#include <absl/strings/str_join.h>
#include <gmock/gmock.h>

#include "worker/diagnostics/self_test_report.h"

namespace tessera::diagnostics {
namespace {

using ::testing::EndsWith;
using ::testing::HasSubstr;

// Does what the form's name says.
absl::StatusOr<Probes::Checks> MeasureFake(const std::string& form,
                                           const engine::Setup& /*setup*/) {
  if (form == "errs") return absl::InternalError("an illegal\nmemory access");
  if (form == "throws") throw std::runtime_error("no such plan");
  if (form == "crashes") raise(SIGUSR1);  // Which leaves no core file.
  if (form == "exits") _exit(0);
  if (form == "absent") return Probes::Checks();
  while (form == "hangs") pause();
  const double error = form == "differs" ? 0.5 : form == "nan" ? NAN : 0.01;
  return Probes::Checks{{"small", 0, 0.01, 1e-6, 3e-6}, {"large", error, 0.01, 2e-5, 5e-5}};
}

// Its first choice is named after the forms that it was told to leave out.
absl::StatusOr<Probes::Step> TimeFake(const engine::Setup& setup) {
  return Probes::Step{
      .size = {.width = 64, .height = 32},
      .seconds = setup.kernels == Kernels::kFused ? 0.025 : 0.05,
      .choices = {{absl::StrJoin(setup.left_out, " "), "lt", {{"plain", 9e-6}, {"lt", 7e-6}}},
                  {"conv", "plain", {}}}};
}

Probes FakeProbes(const std::vector<std::string>& forms) {
  return {.survey =
              [forms](const engine::Setup&) {
                return Probes::Survey{"A card", forms};
              },
          .measure = MeasureFake,
          .time_step = TimeFake};
}

Report ReportOn(const Probes& probes, std::set<std::string> left_out = {}) {
  const engine::Setup setup = {.files = {"sdxl"}, .left_out = std::move(left_out)};
  return RunSelfTest(setup, probes, absl::Seconds(2)).value();
}

TEST(SelfTest, ReportsTheCardTheFormsTheChoicesAndBothSteps) {
  const Report report = ReportOn(FakeProbes({"sound"}));
  EXPECT_EQ(report["failed"], Report::array());
  const std::string text = FormatSelfTest(report);
  EXPECT_THAT(text, ::testing::StartsWith("Tessera " TESSERA_VERSION "\nA card\nsdxl, fp32\n"));
  EXPECT_THAT(text, HasSubstr("  sound: ok\n    small "));
  EXPECT_THAT(text, HasSubstr("0.01      0.01       20.0         50.0\n"));
  EXPECT_THAT(text, HasSubstr("lt (plain 9.0 us, lt 7.0 us)\n"));
  EXPECT_THAT(text, HasSubstr("plain (from the cache)\n"));
  EXPECT_THAT(text, EndsWith("at 64x32, transfers left out\n"
                             "  fused      25.00 ms\n  reference  50.00 ms\n\nPassed\n"));
}

TEST(SelfTest, OutlivesFormsThatFailAndTimesTheStepWithoutThem) {
  const Report report = ReportOn(
      FakeProbes({"crashes", "differs", "errs", "exits", "hangs", "nan", "throws", "sound"}));
  EXPECT_EQ(report["choices"][0]["layer"], "crashes differs errs exits hangs nan throws");
  const std::string text = FormatSelfTest(report);
  for (const char* line :
       {"crashes: failed: its process was killed by signal 10 (", "differs: disagrees\n",
        "50.0  disagrees\n", "errs: failed: an illegal memory access\n",
        "exits: failed: its process exited with status 0\n",
        "hangs: failed: it did not end within 2s\n", "nan: disagrees\n",
        "throws: failed: no such plan\n", "sound: ok\n", "fused      25.00 ms\n",
        "Failed: crashes, differs, errs, exits, hangs, nan, throws\n"}) {
    EXPECT_THAT(text, HasSubstr(line));
  }
}

TEST(SelfTest, FormThatTheCardLacksNeitherPassesNorFails) {
  const Report report = ReportOn(FakeProbes({"absent"}));
  EXPECT_EQ(report["failed"], Report::array());
  EXPECT_THAT(FormatSelfTest(report), HasSubstr("  absent: unused\n"));
}

TEST(SelfTest, FormThatIsLeftOutIsNotRunAndIsNoFailure) {
  const Report report = ReportOn(FakeProbes({"crashes", "sound"}), {"crashes"});
  EXPECT_EQ(report["failed"], Report::array());
  EXPECT_THAT(FormatSelfTest(report), HasSubstr("  crashes: left out\n  sound: ok\n"));
  EXPECT_THAT(FormatSelfTest(report), HasSubstr("The fused step is without crashes."));
}

TEST(SelfTest, StepThatCrashesFailsButLeavesTheOthersTime) {
  Probes probes = FakeProbes({});
  probes.time_step = [](const engine::Setup& setup) {
    if (setup.kernels == Kernels::kFused) raise(SIGKILL);
    return TimeFake(setup);
  };
  EXPECT_THAT(FormatSelfTest(ReportOn(probes)),
              EndsWith("at 64x32, transfers left out\n  fused      failed: its process was killed "
                       "by signal 9 (perhaps for lack of memory)\n  reference  50.00 ms\n\n"
                       "Failed: fused step\n"));
}

TEST(SelfTest, MissingModelOrDeviceIsAnErrorAndNoReport) {
  Probes probes = FakeProbes({});
  probes.survey = [](const engine::Setup&) { return absl::InvalidArgumentError("no GPU"); };
  EXPECT_EQ(RunSelfTest({}, probes, absl::Seconds(2)).status().message(), "no GPU");
}

}  // namespace
}  // namespace tessera::diagnostics
