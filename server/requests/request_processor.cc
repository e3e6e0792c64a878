#include "server/requests/request_processor.h"

#include <utility>

#include "common/model_files/lora_folder.h"
#include "common/prompt/request_prompts.h"
#include "server/requests/embeddings.h"
#include "server/requests/passes.h"
#include "server/requests/uploads.h"
#include "server/requests/validation.h"

namespace tessera::server {
namespace {

// For a spec that no budget counts. A field that was given twice keeps the room of its longest
// value, and a copy does not.
absl::StatusOr<JobSpec> WithoutSpareRoom(const absl::StatusOr<JobSpec>& spec) { return spec; }

bool MayNameEmbeddings(const JobSpec& spec, const v1::ModelInfo& model) {
  return model.takes_embeddings() && HasWebuiSyntax(spec.generate());
}

// All that is too slow for the event loop.
absl::Status ReadInputs(JobSpec& spec, const v1::ModelInfo& model, const std::string& embedding_dir,
                        const std::function<bool()>& is_cancelled) {
  absl::Status status;
  if (HasUploads(spec.generate())) {
    const bool had_size = HasSize(spec.generate());
    status = DecodeUploads(spec, model, is_cancelled);
    if (status.ok() && !had_size)
      status = SettleHiresSize(*spec.mutable_generate(), model.limits());
  }
  if (status.ok() && MayNameEmbeddings(spec, model)) status = AttachEmbeddings(embedding_dir, spec);
  return status;
}

}  // namespace

template <typename Response, typename Request>
void RequestProcessor::FindModelOf(CallFor<Response> call, Request request,
                                   const absl::Status& admitted) {
  // Shared, so that no copy of a task can copy the uploads, or keep what the call holds.
  const auto shared =
      std::make_shared<std::pair<CallFor<Response>, Request>>(std::move(call), std::move(request));
  const auto go_on = [this, shared](const ModelPtr& model, absl::Status status) {
    auto [caller, asked] = std::move(*shared);
    caller.held = nullptr;
    caller.model = model;
    if (caller.reply->is_abandoned()) status.Update(absl::CancelledError());
    status.ok() ? Check(std::move(caller), std::move(asked)) : coordinator_.Submit(caller, status);
  };
  loop_.Post([this, shared, go_on, admitted] {
    if (!admitted.ok()) return go_on(nullptr, admitted);
    const auto& [caller, asked] = *shared;
    models_.Open({{caller.key, PriorityOf(asked.priority()), caller.reply.get()},
                  [reply = caller.reply] { return reply->is_abandoned(); }},
                 std::string(asked.model()), go_on);
  });
}

void RequestProcessor::Submit(Call call, v1::GenerateRequest request,
                              const absl::Status& admitted) {
  FindModelOf(std::move(call), std::move(request), admitted);
}

void RequestProcessor::Submit(CompletionCall call, v1::CompleteRequest request,
                              const absl::Status& admitted) {
  FindModelOf(std::move(call), std::move(request), admitted);
}

void RequestProcessor::Check(Call call, v1::GenerateRequest request) {
  const v1::ModelInfo& model = *call.model->info;
  absl::StatusOr<JobSpec> spec = Validate(std::move(request), model);
  if (spec.ok() && (HasUploads(spec->generate()) || MayNameEmbeddings(*spec, model)))
    return Decode(std::move(call), *std::move(spec));
  coordinator_.Submit(call, WithoutSpareRoom(spec));
}

void RequestProcessor::Check(const CompletionCall& call, v1::CompleteRequest request) {
  coordinator_.Submit(call, WithoutSpareRoom(Validate(std::move(request), *call.model->info)));
}

void RequestProcessor::Decode(Call call, JobSpec spec) {
  const v1::ModelInfo& model = *call.model->info;
  const v1::Limits& limits = model.limits();
  // What cannot fit is not worth decoding. The coordinator checks again once the size is certain.
  const bool has_size = HasSize(spec.generate());
  absl::Status room = has_size ? call.model->memory.Check(ShapeOf(spec), limits) : absl::OkStatus();
  const std::shared_ptr<ByteBudget::Reservation> held = held_.Reserve(call.key);
  if (room.ok()) room = held->Resize(static_cast<int64_t>(spec.SpaceUsedLong()));
  if (!room.ok()) return coordinator_.Submit(call, room);

  call.held = held;
  const FairExecutor::Owner owner = {call.key, PriorityOf(spec.generate().priority()),
                                     call.reply.get()};
  // Shared, so that no copy of a task can copy the uploads.
  const auto result = std::make_shared<absl::StatusOr<JobSpec>>(std::move(spec));
  decoders_.Post(owner, [this, call = std::move(call), result, held = held.get(), model]() mutable {
    absl::Status status = ReadInputs(**result, model, coordinator_.options().embedding_dir,
                                     [&] { return call.reply->is_abandoned(); });
    if (status.ok()) status = held->Resize(static_cast<int64_t>((*result)->SpaceUsedLong()));
    if (!status.ok()) *result = status;
    loop_.Post(
        [this, call = std::move(call), result] { coordinator_.Submit(call, std::move(*result)); });
  });
}

void RequestProcessor::GetModelInfo(const std::string& key, const std::string& name,
                                    Reply<v1::ModelInfo> reply) {
  loop_.Post([this, key, name, reply = std::move(reply)] {
    models_.Open({{key}}, name, [reply](const ModelPtr& model, const absl::Status& status) {
      status.ok() ? reply(*model->info) : reply(status);
    });
  });
}

void RequestProcessor::ListModels(const std::string& key, Reply<v1::ModelList> reply) {
  loop_.Post([this, key, reply = std::move(reply)] { models_.List(key, reply); });
}

void RequestProcessor::ListAdapters(const std::string& key, Reply<v1::AdapterList> reply) {
  decoders_.Post({key}, [&options = coordinator_.options(), reply = std::move(reply)] {
    v1::AdapterList list;
    for (const std::string& name : ListLoras(options.files.lora_dir)) list.add_loras(name);
    for (const std::string& name : ListEmbeddings(options.embedding_dir)) list.add_embeddings(name);
    reply(list);
  });
}

void RequestProcessor::CountTokens(const std::string& key, v1::CountTokensRequest request,
                                   Reply<v1::TokenCount> reply) {
  loop_.Post([this, key, request = std::move(request), reply = std::move(reply)] {
    models_.Open(
        {{key}}, request.model(),
        [this, key, request, reply](const ModelPtr& model, const absl::Status& status) {
          absl::StatusOr<JobSpec> spec = status.ok() ? Validate(request, *model->info) : status;
          spec.ok() ? CountTokensOf(model, key, *std::move(spec), reply) : reply(spec.status());
        });
  });
}

void RequestProcessor::CountTokensOf(const ModelPtr& model, const std::string& key, JobSpec spec,
                                     const Reply<v1::TokenCount>& reply) {
  if (!MayNameEmbeddings(spec, *model->info))
    return coordinator_.CountTokens(model, std::move(spec), reply);
  decoders_.Post({key}, [this, model, spec = std::move(spec), reply]() mutable {
    const absl::Status status = AttachEmbeddings(coordinator_.options().embedding_dir, spec);
    if (!status.ok()) return reply(status);
    loop_.Post([this, model, spec = std::move(spec), reply]() mutable {
      coordinator_.CountTokens(model, std::move(spec), reply);
    });
  });
}

}  // namespace tessera::server
