#include "server/cluster/questions.h"

#include <algorithm>
#include <utility>

#include "common/net/grpc_status.h"
#include "common/prompt/request_prompts.h"

namespace tessera::server {

void Questions::CountTokens(const ModelPtr& model, JobSpec spec, CountReply reply) {
  // Far fewer than the streams, since each may hold its embeddings.
  constexpr int kMostOpen = 256;
  if (open_token_counts_ >= kMostOpen)
    return reply(
        OverloadedError("too many counts are under way; try again later", absl::Seconds(1)));
  ++open_token_counts_;
  loader_.AddDemand(model, {1, 1});
  const auto finish = [this, model,
                       reply = std::move(reply)](const absl::StatusOr<v1::TokenCount>& count) {
    --open_token_counts_;
    loader_.AddDemand(model, {-1, -1});
    reply(count);
  };
  const auto take = [finish](const std::optional<wire::Answer>& answer) {
    if (!answer) return finish(absl::UnavailableError("no workers are ready"));
    if (!answer->refusal().empty()) return finish(absl::InvalidArgumentError(answer->refusal()));
    finish(answer->token_count());
  };
  wire::Question question;
  *question.mutable_count_tokens() = std::move(spec);
  loader_.WhenReady(model, nullptr,
                    [this, id = model->id, question = std::move(question), finish,
                     take](const absl::Status& status) mutable {
                      status.ok() ? AskOneRank(id, std::move(question), take) : finish(status);
                    });
}

void Questions::CountChunks(ModelId model, const JobSpec& spec, std::function<void(int)> done) {
  const v1::GenerateRequest& request = spec.generate();
  const int most = MostTextChunks(spec);
  if (most == 1 && !request.has_reference_scale()) return done(1);
  wire::Question question;
  JobSpec& prompts = *question.mutable_count_chunks();
  prompts.set_branches(spec.branches());
  *prompts.mutable_embeddings() = spec.embeddings();
  v1::GenerateRequest& part = *prompts.mutable_generate();
  part.set_prompt_syntax(request.prompt_syntax());
  part.set_prompt(request.prompt());
  part.set_negative_prompt(request.negative_prompt());
  *part.mutable_references() = request.references();
  part.set_reference_scale(request.reference_scale());
  // A refusal gives 0, and comes again at the admission.
  AskOneRank(model, std::move(question),
             [most, done = std::move(done)](const std::optional<wire::Answer>& answer) {
               done(answer ? answer->text_chunks() : most);
             });
}

void Questions::ReadLoras(ModelId model, const v1::GenerateRequest& request,
                          std::function<void()> done) {
  std::map<int, int> ranks;
  for (int group = 0; group < std::ssize(groups_) && !request.loras().empty(); ++group) {
    if (loader_.IsReadyIn(group, model)) ranks[group] = options_.layout.mesh.group_size();
  }
  if (ranks.empty()) return done();
  wire::CoordinatorMessage message;
  wire::Question& question = *message.mutable_question();
  for (const v1::Lora& lora : request.loras())
    question.mutable_read_loras()->add_names(lora.name());
  question.set_model(model);
  question.set_number(Await({model, ranks, [done = std::move(done)](const auto&) { done(); }}));
  for (const auto& [group, count] : ranks) groups_[group]->Tell(message);
}

void Questions::AskOneRank(ModelId model, wire::Question question, Done done) {
  int group = 0;
  while (group < std::ssize(groups_) && !loader_.IsReadyIn(group, model)) ++group;
  if (group == std::ssize(groups_)) return done(std::nullopt);
  question.set_model(model);
  question.set_number(Await({model, {{group, 1}}, std::move(done)}));
  wire::CoordinatorMessage message;
  *message.mutable_question() = std::move(question);
  groups_[group]->TellFirst(std::move(message));
}

bool Questions::AwaitsAnswer(int group, ModelId model) const {
  return std::ranges::any_of(open_, [&](const auto& question) {
    return question.second.model == model && question.second.ranks.contains(group);
  });
}

uint64_t Questions::Await(Open open) {
  const uint64_t number = next_number_++;
  open_[number] = std::move(open);
  loop_.PostAfter(options_.timeouts.patience(), [this, number] { GiveUp(number); });
  return number;
}

void Questions::OnAnswer(int group, const wire::Answer& answer) {
  const auto question = open_.find(answer.number());
  if (question == open_.end()) return;
  std::map<int, int>& ranks = question->second.ranks;
  if (--ranks[group] <= 0) ranks.erase(group);
  if (ranks.empty()) open_.extract(question).mapped().done(answer);
}

void Questions::OnGroupDown(int group) {
  std::vector<uint64_t> orphans;
  for (auto& [number, question] : open_) {
    question.ranks.erase(group);
    if (question.ranks.empty()) orphans.push_back(number);
  }
  for (const uint64_t number : orphans) GiveUp(number);
}

void Questions::GiveUp(uint64_t number) {
  if (const auto question = open_.extract(number)) question.mapped().done(std::nullopt);
}

}  // namespace tessera::server
