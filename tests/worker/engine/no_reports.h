#pragma once

#include <string>

#include <gtest/gtest.h>

#include "worker/engine/engine.h"

namespace tessera::testing {

// Hears only of failures, which fail the test.
class NoReports : public engine::Reporter {
 public:
  void OnCheck(const std::string& /*form*/) override {}
  void OnPlanDone(const engine::PlanDone& /*report*/) override {}
  void OnImage(engine::EncodedImage /*image*/) override {}
  void OnPiece(const worker::v1::Piece& /*piece*/) override {}
  void OnFailure(const absl::Status& status) override { ADD_FAILURE() << status; }
};

}  // namespace tessera::testing
