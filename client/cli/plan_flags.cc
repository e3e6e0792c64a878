#include "client/cli/plan_flags.h"

#include "common/base/limits.h"
#include "common/flags/model_flags.h"

namespace tessera::cli {

void PlanFlags::AddTo(CLI::App& command) {
  AddModelFlags(command, options_.files);
  AddSizeFlag(command, options_.query.size);
  AddNumber<int>(command, "--steps", options_.query.steps, "Default: the model's", 1, kMaxSteps);
  AddNumber<int>(command, "--frames", options_.query.frames, "Of a video (default: the model's)", 1,
                 kMaxFrames);
  precision_.AddTo(command, "Default: fp16 or bf16, as suits the model");
  AddNumber<int>(command, "--gpus", gpus_, "Default: 1", 1, Mesh::kMaxWorkers);
  AddNumber<float>(command, "--memory", gigabytes_, "Of each GPU, in GB (default: 80)", 1e-3F,
                   1e6F);
  AddNumber<float>(command, "--link", link_, "What a GPU can send, in GB/s (default: 200)", 1e-3F,
                   1e6F);
  AddNumber<float>(command, "--tflops", tflops_, "That a GPU sustains (default: 425)", 1e-3F, 1e6F);
  AddNumber<int>(command, "--max-batch", options_.query.max_batch,
                 "The server's, for the throughput (default: 4)", 1, 1024);
  command.add_flag("--all", options_.all, "Also list the layouts that others beat");
  command.add_flag("--json", options_.json, "Print all the layouts as JSON, the chosen one first");
  layout_.AddTo(command);
  command.final_callback([this] {
    options_.query.precision = precision_.Read(Dtype::kFp16);
    options_.query.model_chooses_dtype = !precision_.has_dtype();
    options_.query.search = !layout_.has_mesh() || layout_.is_auto();
    options_.query.layout = options_.query.search ? layout_.Template() : layout_.Read();
    options_.query.may_be_elastic = layout_.elastic().value_or(true);
    const int workers = options_.query.layout.mesh.size();
    options_.query.hardware.devices = gpus_.value_or(workers);
    if (!options_.query.search && options_.query.hardware.devices != workers) {
      throw CLI::ValidationError(absl::StrCat("--gpus ", *gpus_, ": --parallel ",
                                              options_.query.layout.mesh.ToString(), " needs ",
                                              workers));
    }
    if (gigabytes_) options_.query.hardware.memory_bytes = *gigabytes_ * 1e9;
    if (link_) options_.query.hardware.link_bytes_per_second = *link_ * 1e9;
    if (tflops_) options_.query.hardware.flops_per_second = *tflops_ * 1e12;
  });
}

}  // namespace tessera::cli
