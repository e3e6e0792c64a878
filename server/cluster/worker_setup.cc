#include "server/cluster/worker_setup.h"

#include <set>

#include <absl/strings/str_cat.h>

#include "common/launch/nccl_environment.h"
#include "common/launch/worker_environment.h"

namespace tessera::server {

Environment WorkerEnvironment(const ClusterOptions& options, const WorkerEndpoint& endpoint,
                              int rank) {
  Environment variables = {{kCoordinatorVariable, endpoint.address},
                           {kRankVariable, absl::StrCat(rank)},
                           {kTokenVariable, endpoint.token}};
  if (options.device != DeviceKind::kCuda) return variables;

  const int group_size = options.layout.mesh.group_size();
  const auto devices = options.device_indices.begin() + (rank - rank % group_size);
  const bool shares_gpus = std::ssize(std::set<int>(devices, devices + group_size)) < group_size;
  variables.merge(NcclEnvironment({rank, /*is_on_one_host=*/true, shares_gpus}));
  return variables;
}

wire::Setup WorkerSetup(const ClusterOptions& options, const wire::Hello& hello) {
  wire::Setup setup;
  wire::ModelFiles& files = *setup.mutable_files();
  files.set_model(options.files.model);
  files.set_model_config(options.files.model_config);
  files.set_vae(options.files.vae);
  files.mutable_controlnets()->insert(options.files.controlnets.begin(),
                                      options.files.controlnets.end());
  files.set_refiner(options.files.refiner);
  files.set_ip_adapter(options.files.ip_adapter);
  files.set_image_encoder(options.files.image_encoder);
  files.set_lora_dir(options.files.lora_dir);
  files.set_random_weights(options.files.random_weights);
  files.set_name(options.files.name);
  files.mutable_other_models()->insert(options.files.other_models.begin(),
                                       options.files.other_models.end());
  files.set_model_dir(options.files.model_dir);
  setup.set_device(Spell(options.device, kDeviceKinds));
  setup.set_device_index(options.spawns_workers() ? options.device_indices[hello.rank()]
                                                  : hello.device_index());
  setup.set_dtype(Spell(options.precision.dtype, kDtypes));
  setup.set_model_chooses_dtype(options.model_chooses_dtype);
  setup.set_text_encoders(Spell(options.text_encoders, kTextEncoders));
  setup.set_prompt_cache_bytes(int64_t{options.prompt_cache_megabytes} * 1'000'000);
  setup.set_quantize(Spell(options.precision.quantize, kQuantizations));
  setup.set_kernels(Spell(options.kernels, kKernels));
  setup.set_cuda_graphs(options.cuda_graphs);
  setup.set_threads(options.threads);
  setup.set_max_memory_bytes(options.max_memory_bytes);
  setup.set_weight_memory_bytes(options.weight_memory_bytes);
  setup.set_trace(!options.trace_file.empty());
  for (const Extent size : options.warmup_sizes) {
    wire::Size& out = *setup.add_warmup_sizes();
    out.set_width(size.width);
    out.set_height(size.height);
  }
  // Longer than a step's, so that it is the coordinator that finds a step stuck.
  setup.set_transfer_timeout_seconds(absl::ToDoubleSeconds(2 * options.timeouts.step));
  wire::Layout& layout = *setup.mutable_layout();
  layout.set_mesh(options.layout.mesh.ToString());
  layout.set_patch_mode(Spell(options.layout.patch_mode, kPatchModes));
  layout.set_split_scheme(Spell(options.layout.split_scheme, kSplitSchemes));
  layout.set_warmup_steps(options.layout.warmup_steps);
  layout.set_comm_checkpoint(options.layout.comm_checkpoint);
  layout.set_partition(options.layout.partition);
  layout.set_micro_batches(options.layout.micro_batches);
  layout.set_wire(Spell(options.layout.wire, kWires));
  layout.set_shard_weights(options.layout.shard_weights);
  layout.set_tensor_scope(Spell(options.layout.tensor_scope, kTensorScopes));
  layout.set_elastic(options.layout.elastic);
  return setup;
}

}  // namespace tessera::server
