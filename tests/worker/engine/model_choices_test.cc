#include "worker/engine/model_choices.h"

#include <gtest/gtest.h>

#include "tests/support/files.h"
#include "tests/worker/engine/no_reports.h"
#include "worker/engine/engine.h"
#include "worker/engine/stage_shape.h"

namespace tessera::testing {
namespace {

TEST(ModelChoices, Bf16OnlyIfPreferredAndLeftToTheModel) {
  const auto dtype_with = [](bool chooses, bool prefers) {
    NoReports reports;
    return engine::Engine::Create(
               {.files = {kPostcard}, .dtype = Dtype::kFp16, .model_chooses_dtype = chooses},
               reports, [&](tasks::ModelSpec& model) { model.prefers_bf16 = prefers; })
        .value()
        ->dtype();
  };
  EXPECT_EQ(dtype_with(true, true), Dtype::kBf16);
  EXPECT_EQ(dtype_with(false, true), Dtype::kFp16);
  EXPECT_EQ(dtype_with(true, false), Dtype::kFp16);
}

TEST(ModelChoices, TextEncodersStayOnTheDeviceOnlyIfJobsKeepTheirRoom) {
  const tasks::ModelSpec model = tasks::OpenModel({kPostcard});
  planner::StageShape stage =
      engine::ShapeOfStage(model, model.backbone().network.all(), at::kFloat, /*is_fused=*/false);
  const auto has_room = [&](int64_t free_bytes) {
    return engine::HasRoomForTextEncoders(model, {}, stage, free_bytes);
  };
  const int64_t weights = engine::TaskWeightBytes(model, at::kFloat, /*text_on_host=*/false) +
                          4 * stage.decoder.parameters();
  stage.room_bytes = int64_t{1} << 40;
  const v1::Settings& defaults = model.info.defaults();
  const planner::MemoryPlan plan =
      planner::PlanMemory(stage, {}, {{defaults.height(), defaults.width()}});
  EXPECT_FALSE(has_room(0));
  EXPECT_FALSE(has_room(weights + plan.step_bytes));
  EXPECT_TRUE(has_room(weights + 2 * plan.peak_bytes()));
}

// As the planner has it, for a model like Z-Image-Turbo, which could be guided but is not.
TEST(ModelChoices, TextEncodersLeaveRoomForASecondBranchOnlyIfTheDefaultHasOne) {
  tasks::ModelSpec model = tasks::OpenModel({kPostcard});
  planner::StageShape stage =
      engine::ShapeOfStage(model, model.backbone().network.all(), at::kFloat, /*is_fused=*/false);
  stage.workspace_bytes = int64_t{1} << 36;  // So that two steps outweigh the decoding.
  stage.room_bytes = int64_t{1} << 40;
  v1::Settings& defaults = *model.info.mutable_defaults();
  const planner::MemoryPlan unguided = planner::PlanMemory(
      stage, {}, {.size = {defaults.height(), defaults.width()}, .branches = 1});
  const int64_t free_bytes = engine::TaskWeightBytes(model, at::kFloat, /*text_on_host=*/false) +
                             4 * stage.decoder.parameters() + 2 * unguided.step_bytes;
  defaults.set_guidance(1);
  EXPECT_TRUE(engine::HasRoomForTextEncoders(model, {}, stage, free_bytes));
  defaults.set_guidance(5);
  EXPECT_FALSE(engine::HasRoomForTextEncoders(model, {}, stage, free_bytes));
}

}  // namespace
}  // namespace tessera::testing
