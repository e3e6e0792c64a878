// The request processor and the coordinator, between clients and ranks that run on its event loop.
// The ranks hold the coordinator to worker.proto, and take random times.
//
// A model is a file of the folder. An "image" is that file's text as the rank read it, and the
// seed. Some texts make a rank behave: see FakeRank::Load.
#pragma once

#include <deque>
#include <list>
#include <random>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include "server/requests/request_processor.h"
#include "tests/support/eventually.h"
#include "tests/support/files.h"
#include "tests/support/on_loop.h"

namespace tessera::server::fake {

inline constexpr int64_t kModelBytes = 100;

// In gRPC's place.
template <typename Message>
class LoopStream {
 public:
  explicit LoopStream(EventLoop& loop) : loop_(loop) {}
  virtual ~LoopStream() = default;

  void StartWrite(const std::shared_ptr<const Message>& message) {
    loop_.Post([this, message] {
      OnMessage(*message);
      outbox->OnWriteDone(/*ok=*/true);
    });
  }
  void Finish(const grpc::Status& status) {
    loop_.Post([this, status] { ending = FromGrpc(status); });
  }

  const std::shared_ptr<Outbox<Message>> outbox = std::make_shared<Outbox<Message>>(this);
  std::optional<absl::Status> ending;

 private:
  virtual void OnMessage(const Message& message) = 0;

  EventLoop& loop_;
};

struct Client final : LoopStream<v1::GenerateResponse> {
  using LoopStream::LoopStream;

  void OnMessage(const v1::GenerateResponse& message) override {
    if (message.has_progress()) progress = message.progress();
    if (message.has_chunk()) images[message.chunk().index()] += message.chunk().data();
    if (message.has_summary()) model = message.summary().model();
  }

  v1::GenerateRequest request;
  v1::Progress progress;
  std::map<int, std::string> images;
  std::string model;
  bool was_cancelled = false;
};

// What all ranks share.
struct World {
  EventLoop& loop;
  const ClusterOptions& options;
  std::mt19937 random;
  std::map<std::string, int> reads;  // By name, on the first ranks.
  // The steps of a job that is on its way, by group, plan and job.
  std::map<std::tuple<int, uint64_t, JobId>, std::pair<int, std::string>> moving;
  int narrowings_beside_admissions = 0;

  int Below(int limit) { return std::uniform_int_distribution(0, limit - 1)(random); }
};

class FakeRank final : public LoopStream<wire::CoordinatorMessage> {
 public:
  FakeRank(World& world, int rank)
      : LoopStream(world.loop),
        world_(world),
        teams_(TeamsOf(world.options.layout)),
        group_(rank / teams_[0].size),
        member_(rank % teams_[0].size) {}

  void HangUp() { inbox(nullptr); }
  bool is_clean() const { return jobs_.empty() && specs_.empty() && holds_.empty(); }

  WorkerInbox inbox;

 private:
  struct Job {
    JobSpec spec;
    ModelId model = 0;
    int team = 0;
    int steps = 0;
    std::string weights;
  };

  void Send(wire::WorkerMessage message) {
    if (!ending) inbox(&message);
  }
  void Later(int most_microseconds, std::function<void()> task) {
    world_.loop.PostAfter(absl::Microseconds(world_.Below(most_microseconds)), std::move(task));
  }

  void OnMessage(const wire::CoordinatorMessage& message) override {
    if (message.has_heartbeat()) return Send({});
    if (message.has_question()) return Answer(message.question());
    if (message.has_model_order() && message.model_order().kind() == wire::ModelOrder::OPEN)
      return Later(2000, [this, order = message.model_order()] { Load(order); });
    queue_.push_back(message);
    if (queue_.size() == 1) Work();
  }

  void Work() {
    Later(300, [this] {
      if (ending) return;
      if (Take(queue_.front())) queue_.pop_front();
      if (!queue_.empty()) Work();
    });
  }

  // Returns false if it has to wait.
  bool Take(const wire::CoordinatorMessage& message) {
    if (message.has_plan()) return Run(message.plan());
    if (message.has_setup()) {
      wire::WorkerMessage ready;
      *ready.mutable_ready() = ReadyFor(models_[0] = "default");
      Send(ready);
    } else if (message.has_spec()) {
      EXPECT_TRUE(specs_.emplace(message.spec().request(), message.spec()).second);
    } else if (message.has_drop_spec()) {
      EXPECT_EQ(specs_.erase(message.drop_spec()), 1);
    } else if (message.has_lora_hold()) {
      const wire::LoraHold& hold = message.lora_hold();
      if (models_.contains(hold.model())) holds_[hold.request()] = hold.model();
      if (hold.versions().empty()) holds_.erase(hold.request());
    } else if (message.has_model_order()) {
      Obey(message.model_order());
    }
    return true;
  }

  void Obey(const wire::ModelOrder& order) {
    EXPECT_NE(order.model(), 0);
    EXPECT_NE(order.model(), reading_);
    if (order.kind() == wire::ModelOrder::DROP) {
      for (const auto& [id, job] : jobs_) EXPECT_NE(job.model, order.model());
      models_.erase(order.model());
      std::erase_if(holds_, [&](const auto& hold) { return hold.second == order.model(); });
      return;
    }
    EXPECT_EQ(std::exchange(reading_, order.model()), 0);
    EXPECT_FALSE(models_.contains(order.model()));
    EXPECT_LT(std::ssize(models_),
              std::max<int64_t>(2, world_.options.model_cache_bytes / kModelBytes));
    if (member_ == 0) ++world_.reads[order.name()];
    Later(5000, [this, order] { Load(order); });
  }

  void Load(const wire::ModelOrder& order) {
    if (ending) return;
    const bool reads = order.kind() == wire::ModelOrder::READ;
    const absl::StatusOr<CatalogEntry> entry = FindModel(world_.options.files, order.name());
    const std::string text = entry.ok() ? testing::ReadFile(entry->files.model) : "gone";
    if (reads && text == "hangs") return;
    wire::WorkerMessage message;
    if (reads && text == "crashes") {
      message.mutable_failure()->set_code(grpc::INTERNAL);
      message.mutable_failure()->set_message("a bad tensor");
      return Send(message);
    }
    if (reads) reading_ = 0;
    wire::ModelReport& report = *message.mutable_model_report();
    *report.mutable_order() = order;
    if (text == "gone" || text == "damaged" || (reads && text == "short" && member_ == 0)) {
      report.set_error(absl::StrCat(entry.ok() ? entry->files.model : order.name(), " is ", text));
    } else {
      *report.mutable_ready() = ReadyFor(text);
      if (reads) models_[order.model()] = text;
    }
    Send(message);
  }

  wire::Ready ReadyFor(const std::string& weights) const {
    wire::Ready ready;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(
        "schedulers: 'euler' reads_text: true cfg_above: 1 pipeline: 'Fake' "
        "defaults { width: 8 height: 8 steps: 5 guidance: 2 scheduler: 'euler' } "
        "limits { size_multiple: 8 max_steps: 1000000000 max_cache_interval: 9 }",
        ready.mutable_model()));
    ready.add_files()->set_digest(std::hash<std::string>()(weights));
    ready.set_host_bytes(kModelBytes);
    if (!world_.options.layout.elastic) return ready;
    for (const TeamShape shape : TeamShapesOf(world_.options.layout)) {
      wire::StepTime& time = *ready.add_step_times();
      time.set_cfg(shape.cfg);
      time.set_bands(shape.bands);
      time.set_fixed_seconds(0.01);
      time.set_seconds_per_cost(0.01 / shape.size());
    }
    return ready;
  }

  void Answer(const wire::Question& question) {
    Later(2000, [this, question] {
      EXPECT_TRUE(ending || models_.contains(question.model()));
      wire::WorkerMessage message;
      message.mutable_answer()->set_number(question.number());
      message.mutable_answer()->mutable_token_count()->set_tokens(7);
      Send(message);
    });
  }

  bool Run(const wire::Plan& plan) {
    bool has_part = teams_[plan.team()].Has(member_);
    for (const wire::Move& move : plan.moves()) {
      has_part = has_part || teams_[move.from_team()].Has(member_);
      const auto job = jobs_.find(move.admission().job());
      if (job == jobs_.end()) continue;
      EXPECT_EQ(job->second.team, move.from_team());
      EXPECT_EQ(job->second.spec.generate().cache_interval(), 1);
      world_.moving[{group_, plan.sequence(), job->first}] = {job->second.steps,
                                                              job->second.weights};
      jobs_.erase(job);
    }
    EXPECT_TRUE(has_part);
    for (const wire::Admission& admission : plan.admissions())
      EXPECT_TRUE(specs_.contains(admission.request()));
    if (!teams_[plan.team()].Has(member_)) return true;
    for (const wire::Move& move : plan.moves()) {
      if (!world_.moving.contains({group_, plan.sequence(), move.admission().job()})) return false;
    }

    wire::WorkerMessage message;
    wire::PlanDone& report = *message.mutable_plan_done();
    report.set_sequence(plan.sequence());
    for (const JobId job : plan.removals()) jobs_.erase(job);
    for (const wire::Move& move : plan.moves()) {
      Job& job = Admit(plan, move.admission(), report);
      const auto& [steps, weights] =
          world_.moving.at({group_, plan.sequence(), move.admission().job()});
      job.steps = steps;
      if (!plan.admissions().empty() && teams_[move.from_team()].size > teams_[plan.team()].size)
        ++world_.narrowings_beside_admissions;
      EXPECT_EQ(job.weights, weights);
      if (job.spec.generate().loras().empty()) continue;
      EXPECT_EQ(move.admission().lora_hold().versions_size(), 1);
      EXPECT_THAT(holds_,
                  ::testing::Contains(::testing::Pair(move.admission().request(), plan.model())));
    }
    for (const wire::Admission& admission : plan.admissions()) Admit(plan, admission, report);
    for (const wire::Admission& admission : plan.admissions()) {
      if (admission.drops_spec()) specs_.erase(admission.request());
    }
    for (const wire::MicroBatch& batch : plan.micro_batches()) {
      if (std::exchange(resident_, plan.model()) != plan.model()) report.set_swap_seconds(1e-4);
      report.add_batch_sizes(batch.jobs_size());
      for (const JobId job : batch.jobs()) Step(plan, job, report);
    }
    report.mutable_usage()->add_resident_models(resident_);
    Send(message);
    return true;
  }

  Job& Admit(const wire::Plan& plan, const wire::Admission& admission, wire::PlanDone& report) {
    const JobSpec& spec = specs_.at(admission.request());
    if (spec.generate().cache_interval() > 1 && world_.options.layout.elastic) {
      EXPECT_EQ(teams_[plan.team()].shape().bands, 1);
    }
    if (!spec.generate().loras().empty()) {
      wire::LoraHold& hold = *report.add_lora_holds();
      hold.set_request(admission.request());
      hold.add_versions()->set_digest(1);
    }
    return jobs_[admission.job()] = {spec, plan.model(), plan.team(), 0, models_.at(plan.model())};
  }

  void Step(const wire::Plan& plan, JobId id, wire::PlanDone& report) {
    Job& job = jobs_.at(id);
    EXPECT_EQ(job.model, plan.model());
    EXPECT_EQ(job.team, plan.team());
    wire::JobProgress& progress = *report.add_progress();
    progress.set_job(id);
    progress.set_completed_steps(++job.steps);
    progress.set_total_steps(job.spec.generate().steps());
    if (job.steps < progress.total_steps()) return;
    wire::WorkerMessage image;
    image.mutable_image()->set_job(id);
    image.mutable_image()->set_file(
        absl::StrCat(job.weights, "/", job.spec.generate().seed() + id - job.spec.request()));
    jobs_.erase(id);
    if (member_ == teams_[plan.team()].first) Send(image);
  }

  World& world_;
  const std::vector<Team> teams_;
  const int group_;
  const int member_;
  std::deque<wire::CoordinatorMessage> queue_;
  std::map<ModelId, std::string> models_;
  ModelId reading_ = 0;
  ModelId resident_ = 0;
  std::map<JobId, JobSpec> specs_;
  std::map<JobId, Job> jobs_;
  std::map<JobId, ModelId> holds_;
};

class ClusterTest : public ::testing::Test {
 protected:
  void Start() {
    coordinator.emplace(options, loop, metrics, Coordinator::Hooks{[] {}, nullptr});
    processor.emplace(loop, *coordinator);
    OnLoop([&] {
      coordinator->Start({});
      processor->ReadModelsAhead();
      ranks.resize(options.layout.mesh.size());
      ReplaceEndedRanks();
    });
    ASSERT_TRUE(Await([&] { return coordinator->readiness().ok(); }));
  }

  void TearDown() override {
    OnLoop([&] { coordinator->Stop(); });
    loop.Stop();
  }

  template <typename Task>
  std::invoke_result_t<Task> OnLoop(Task task) {
    return testing::RunOn(loop, task);
  }

  bool Await(const std::function<bool()>& condition) {
    return testing::Eventually([&] { return OnLoop(condition); });
  }

  absl::Status Ending(const Client& client) {
    Await([&] { return client.ending.has_value(); });
    return OnLoop([&] { return client.ending.value_or(absl::UnknownError("it never ended")); });
  }

  void ReplaceEndedRanks() {
    for (int rank = 0; rank < std::ssize(ranks); ++rank) {
      if (ranks[rank] != nullptr && !ranks[rank]->ending) continue;
      wire::Hello hello;
      hello.set_version(TESSERA_VERSION);
      hello.set_rank(rank);
      FakeRank& fresh = all_ranks.emplace_back(world, rank);
      fresh.inbox = coordinator->Attach(hello, fresh.outbox).value_or(nullptr);
      if (!fresh.inbox) {
        all_ranks.pop_back();
        continue;
      }
      ranks[rank] = &fresh;
      std::erase_if(world.moving, [group = rank / options.layout.mesh.group_size()](
                                      const auto& job) { return std::get<0>(job.first) == group; });
    }
    loop.PostAfter(absl::Milliseconds(10), [this] { ReplaceEndedRanks(); });
  }

  std::string PathOf(const std::string& name) const { return folder / (name + ".safetensors"); }

  void Write(const std::string& name, const std::string& text) {
    testing::WriteFile(folder / ".new", text);
    std::filesystem::rename(folder / ".new", PathOf(name));
  }

  Client& Submit(const std::string& model, const std::string& fields = "") {
    Client& client = clients.emplace_back(loop);
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(fields, &client.request));
    client.request.set_model(model);
    client.request.set_seed(100 * clients.size());
    processor->Submit({"test", client.outbox}, client.request, absl::OkStatus());
    return client;
  }

  // Which all of its images must have been made with.
  std::string WeightsOf(const Client& client) {
    if (const absl::Status status = Ending(client); !status.ok()) return status.ToString();
    EXPECT_EQ(client.images.size(), std::max(1, client.request.count()));
    std::string weights = client.images.at(0).substr(0, client.images.at(0).find('/'));
    for (const auto& [index, image] : client.images)
      EXPECT_EQ(image, absl::StrCat(weights, "/", client.request.seed() + index));
    return weights;
  }

  // The sum of the series that begin so, after "tessera_".
  double Metric(const std::string& prefix) const {
    double sum = 0;
    const std::vector<std::string> lines = absl::StrSplit(metrics.Render(), '\n');
    for (const std::string& line : lines) {
      if (line.starts_with("tessera_" + prefix)) sum += std::stod(line.substr(line.rfind(' ')));
    }
    return sum;
  }

  testing::ScratchFolder folder;
  ClusterOptions options = {
      .files = {.lora_dir = "loras", .name = "first", .model_dir = folder.path()},
      .model_cache_bytes = 2 * kModelBytes,
      .layout = {.mesh = {.cfg = 2}},
      .limits = {.steps = 1'000'000'000}};
  Metrics metrics;
  EventLoop loop;
  World world = {loop, options};
  std::list<FakeRank> all_ranks;
  std::vector<FakeRank*> ranks;
  std::list<Client> clients;
  std::optional<Coordinator> coordinator;
  std::optional<RequestProcessor> processor;
};

}  // namespace tessera::server::fake
