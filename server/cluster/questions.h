#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "common/job/job_spec.h"
#include "server/cluster/model_loader.h"
#include "server/cluster/worker_group.h"

namespace tessera::server {

// Asks the ranks for what they can do beside their plans: see Question in worker.proto. Lives on
// the event loop. Only groups in which the model is ready are asked. Each callback is called once,
// perhaps at once, and at the latest Timeouts::patience after the asking.
class Questions {
 public:
  using Groups = std::vector<std::unique_ptr<WorkerGroup>>;
  using CountReply = std::function<void(const absl::StatusOr<v1::TokenCount>&)>;

  Questions(const ClusterOptions& options, EventLoop& loop, const Groups& groups,
            ModelLoader& loader)
      : options_(options), loop_(loop), groups_(groups), loader_(loader) {}

  // Of the spec's prompt. It has the model read first, if need be.
  void CountTokens(const ModelPtr& model, JobSpec spec, CountReply reply);
  // Gives JobSpec.text_chunks, or an upper estimate if no rank tells. It asks only where that may
  // be above 1.
  void CountChunks(ModelId model, const JobSpec& spec, std::function<void(int)> done);
  // Has every rank read the request's LoRAs, if there are any.
  void ReadLoras(ModelId model, const v1::GenerateRequest& request, std::function<void()> done);

  bool AwaitsAnswer(int group, ModelId model) const;
  void OnAnswer(int group, const wire::Answer& answer);
  // No question waits for that group any longer.
  void OnGroupDown(int group);

 private:
  // Takes the last answer, or none if the question was given up.
  using Done = std::function<void(const std::optional<wire::Answer>&)>;

  struct Open {
    ModelId model = 0;
    std::map<int, int> ranks;  // How many of each group have yet to answer.
    Done done;
  };

  void AskOneRank(ModelId model, wire::Question question, Done done);
  // Returns the question's number.
  uint64_t Await(Open open);
  void GiveUp(uint64_t number);

  const ClusterOptions& options_;
  EventLoop& loop_;
  const Groups& groups_;
  ModelLoader& loader_;
  std::map<uint64_t, Open> open_;
  uint64_t next_number_ = 1;
  int open_token_counts_ = 0;
};

}  // namespace tessera::server
