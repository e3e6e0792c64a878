#include "worker/training/rank.h"

#include <set>

#include <ATen/Parallel.h>
#include <absl/strings/str_join.h>

#include "common/base/installation.h"
#include "common/launch/gpu_host.h"
#include "common/launch/nccl_environment.h"
#include "worker/training/checkpoint_file.h"
#include "worker/training/disk_space.h"
#include "worker/training/errors.h"
#include "worker/training/ranks/stop_request.h"
#include "worker/training/report/console.h"
#include "worker/training/report/metrics_port.h"
#include "worker/training/report/streams.h"
#include "worker/training/report/tensor_memory.h"
#include "worker/training/tasks/outputs.h"

namespace tessera::training {
namespace {

std::unique_ptr<engine::Device> OpenOwnGpu(const Options& options, const Launch& launch,
                                           bool is_on_one_host) {
  const std::vector<int>& listed = options.device_indices;
  const bool shares_gpus = std::set(listed.begin(), listed.end()).size() < listed.size();
  SetNcclEnvironment({launch.place.rank, is_on_one_host, shares_gpus});
  int index = launch.place.local_rank;
  if (!listed.empty()) {
    if (index >= std::ssize(listed)) Fail("--devices lists no GPU for this host's rank ", index);
    index = listed[index];
  } else if (!launch.is_own && engine::GpuMemoryBytes().size() == 1) {
    index = 0;  // A launcher may show each process only its own.
  }
  std::unique_ptr<engine::Device> gpu = engine::OpenCuda(index, options.dtype);
  at::globalContext().setBenchmarkCuDNN(true);
  if (options.tf32) {
    at::globalContext().setAllowTF32CuBLAS(true);
    at::globalContext().setAllowTF32CuDNN(true);
  }
  return gpu;
}

std::vector<RankFigures> OfEveryRank(const ProcessGroups& groups, const RankFigures& own) {
  std::vector<RankFigures> ranks;
  for (const at::Tensor& row :
       groups.Compare({own.seconds, own.flops, own.peak_bytes, own.saved_bytes}).unbind()) {
    const double* numbers = row.const_data_ptr<double>();
    ranks.push_back({numbers[0], numbers[1], numbers[2], numbers[3]});
  }
  return ranks;
}

void RequireOneRun(const Options& options, const ProcessGroups& groups, const TrainingTask& task) {
  const std::string run =
      absl::StrCat(task.data_digest(), " ", options.seed, " ", options.batch, " ",
                   options.checkpoint.empty() ? 0 : options.checkpoint_every, " ",
                   absl::StrJoin(options.LearningFlags(), " ", absl::PairFormatter(" ")));
  const auto digest = static_cast<double>(static_cast<uint32_t>(std::hash<std::string>()(run)));
  if (!groups.Compare({digest}).eq(digest).all().item<bool>())
    Fail("the ranks differ in their data or their flags; give all of them the same");
}

// `checkpoint` is the file that holds the finished run, if one does.
void WriteOut(const Options& options, const ProcessGroups& groups, const Trainer& trainer,
              const std::string& checkpoint) {
  const weights::TensorMap learned = trainer.ExportWeights();
  if (!groups.leads()) return;
  try {
    trainer.task().Write(learned);
  } catch (const std::exception& error) {
    if (checkpoint.empty()) throw;
    Fail(error.what(), "; the finished run is in ", checkpoint,
         ": mend that and repeat the command, or give another --out and --checkpoint ", checkpoint);
  }
  QueueLog("wrote " + options.out.string());
}

}  // namespace

void Rank::Run(const Options& options, const std::optional<Launch>& launch) {
  const Launch own = launch.value_or(Launch());
  if (own.place.rank == 0) PrepareOutputs(options);
  Join(options, own);
  Train(options);
}

void Rank::Join(const Options& options, const Launch& launch) {
  // Long, for rank 0 may be writing tens of gigabytes. A rank that dies is noticed at once.
  comm::Rendezvous rendezvous = {.transfer_timeout = std::chrono::minutes(30)};
  rendezvous.first_transfer_timeout += std::chrono::seconds(2 * launch.ranks);
  int ranks_here = 1;
  if (launch.ranks > 1) {
    const std::filesystem::path& shared = options.out.empty() ? options.checkpoint : options.out;
    rendezvous_.emplace(launch.RendezvousFolder(shared), launch.place.rank, launch.ranks);
    ranks_here = rendezvous_->ranks_on_this_host();
    rendezvous.store = &rendezvous_->store();
    rendezvous.own_address =
        options.own_address.value_or(ranks_here == launch.ranks ? "127.0.0.1" : HostName());
  }
  at::set_num_threads(options.threads.value_or(std::max(1, AllowedCores() / ranks_here)));
  device_ = options.device == DeviceKind::kCuda
                ? OpenOwnGpu(options, launch, ranks_here == launch.ranks)
                : engine::OpenCpu();
  if (options.device == DeviceKind::kCpu && launch.place.local_rank == 0) LogUnusedGpu();
  groups_.emplace(options.mesh, launch.place.rank, device_->id(), device_->Connect(rendezvous));
  groups_->Compare({0});  // All have joined.
  if (rendezvous_) rendezvous_->Close();
}

void Rank::Train(const Options& options) {
  const ProcessGroups& groups = *groups_;
  std::optional<MetricsPort> metrics;
  if (options.http && groups.leads()) metrics.emplace(*options.http);
  Trainer trainer(options, groups);
  RequireOneRun(options, groups, trainer.task());
  const std::vector<float>& losses = trainer.history().losses;
  std::optional<CheckpointFile> checkpoint;
  if (!options.checkpoint.empty()) checkpoint.emplace(options, groups, trainer).Resume();
  const FileSizes sizes = SizesOfFiles(options, groups, trainer.task());
  if (groups.leads()) CheckDiskSpace(options, sizes, trainer.steps_done());
  if (checkpoint && trainer.steps_done() < options.steps) checkpoint->Reserve(sizes.checkpoint);
  device_->FinishLoading();
  if (checkpoint) CatchStopRequests();

  Figures figures;
  std::optional<std::string> save_failure;
  for (TrainingBar bar(options.steps); trainer.steps_done() < options.steps;) {
    TakePeakTensorBytes(groups.device);
    const engine::MarkerPtr start = device_->Mark();
    const Trainer::StepFigures step = trainer.Step();
    figures.Add(OfEveryRank(groups, {device_->Mark()->AwaitSecondsSince(*start), step.flops,
                                     static_cast<double>(TakePeakTensorBytes(groups.device)),
                                     static_cast<double>(step.saved_bytes)}));
    if (groups.leads()) bar.Show(losses, figures);
    if (metrics) metrics->Show(losses, figures);
    if (!checkpoint) continue;
    const int64_t done = trainer.steps_done();
    const bool stops = groups.Compare({IsStopRequested() ? 1.0 : 0.0}).any().item<bool>();
    const bool is_last = stops || done == options.steps;
    if (is_last || done % options.checkpoint_every == 0) save_failure = checkpoint->Save(is_last);
    if (done == options.steps) break;  // --out is smaller, and may be on another disk.
    if (save_failure) Fail(*save_failure, "; mend that and repeat the command");
    if (stops) {
      Fail("stopped after step ", done, "; the same command resumes from ",
           options.checkpoint.string());
    }
  }

  if (!options.out.empty()) {
    if (save_failure && groups.leads()) QueueWarning(*save_failure);
    WriteOut(options, groups, trainer, save_failure ? "" : options.checkpoint.string());
    if (checkpoint) checkpoint->Finish();
  }
  groups.Compare({0});  // No rank leaves while another still needs it.
  if (!groups.leads()) return;
  const std::string kept = options.out.empty() ? "" : options.out.string() + " is written, but ";
  Require(PrintSummary(losses, figures, options.json), kept);
  if (save_failure && options.is_checkpoint_named) Fail(kept, *save_failure);
}

}  // namespace tessera::training
