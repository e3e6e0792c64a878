#include "common/topology/planner/memory.h"

#include <functional>
#include <tuple>
#include <utility>

#include "common/topology/bands.h"

namespace tessera::planner {
namespace {

constexpr int64_t kFloatBytes = 4;
constexpr int64_t kColours = 3;

int64_t ReferencePixels(const JobShape& job) {
  int64_t pixels = 0;
  for (const Extent size : job.references) pixels += size.pixels();
  return pixels;
}

class JobMemory {
 public:
  JobMemory(const StageShape& stage, const Layout& layout, const JobShape& job)
      : stage_(stage),
        layout_(layout),
        job_(job),
        latent_(DenoiserExtent(stage.denoiser, job.size, job.frames, stage.decoder.input,
                               ReferencePixels(job))),
        rows_(layout.mesh.cfg == 1 ? job.branches : 1) {}

  int64_t Admitting(int64_t tile_values) const {
    int64_t most = PromptBytes();
    const auto embed = [&](const NetworkShape& network, const Backend& backend, Extent size,
                           int64_t images) {
      if (!is_first() || network.segments.empty()) return;
      const int64_t image = size.pixels() * kColours * kFloatBytes;
      const int64_t pass = TiledBytes(network, {backend, size, size}, tile_values);
      // An upload is converted and scaled through two more images.
      most = std::max({most, images * image + pass, (images + 2) * image});
    };
    if (job_.has_image) embed(stage_.encoder, stage_.vae_backend, job_.size, job_.has_mask ? 3 : 1);
    for (const Extent size : job_.references) embed(stage_.encoder, stage_.vae_backend, size, 1);
    for (const std::string& name : job_.controls) {
      if (stage_.hint_embedders.contains(name))
        embed(stage_.hint_embedders.at(name), stage_.backend, job_.size, 1);
    }
    return Allowing(most + LatentBytes() + 2 * TextBytes() + HintBytes() + GatheredWeightBytes());
  }

  int64_t Stepping(int64_t decoder_tile_values) const {
    const NetworkShape& denoiser = stage_.denoiser;
    const Pass pass = DenoiserPass();
    int64_t held = LatentBytes() + 2 * TextBytes() + HintBytes();
    int64_t stale = StaleCacheBytes(denoiser, stage_.range, pass);
    int64_t network = StageBytes(denoiser, stage_.range, pass);
    if (job_.caches_steps && denoiser.blocks.end > 0) {
      // Each row keeps two residuals. What enters and leaves the first block lasts the whole step,
      // and rows that do not skip are copied out of their batch.
      const auto [first, end] = denoiser.blocks;
      const int64_t stream = pass.BytesOf(denoiser.output_of(first));
      const int64_t before = BytesOf(denoiser.InputsOf({first, end}), pass);
      const int64_t after = BytesOf(denoiser.InputsOf({first + 1, end}), pass);
      held += 2 * stream * rows_ / pass.rows;
      network += before + (pass.rows > 1 ? 2 : 1) * after;
      // One graph keeps its outputs, and the next has a copy of its inputs.
      if (!stage_.backend.is_cpu) held += 2 * (before + after + stream);
      // The first block's output goes with the values from stage to stage.
      if (layout_.mesh.pipeline > 1) held += layout_.mesh.pipeline * stream;
    } else if (job_.caches_steps) {
      // The network runs as three ranges, and what passes between them lasts the whole step.
      const SegmentRange deep = denoiser.DeepSegments();
      const SegmentRange after = {deep.end, denoiser.size()};
      network = std::max(network, StageBytes(denoiser, after, pass)) +
                BytesOf(denoiser.InputsOf(deep), pass);
      held += BytesOf(denoiser.OutputsOf(deep), pass);
      // One graph keeps its outputs, and the next has a copy of its inputs.
      if (!stage_.backend.is_cpu)
        held +=
            2 * (BytesOf(denoiser.InputsOf(deep), pass) + BytesOf(denoiser.InputsOf(after), pass));
    }

    int64_t sent = BytesOf(denoiser.OutputsOf(stage_.range), pass);
    if (!job_.controls.empty()) {
      int64_t residuals = 0;
      int64_t largest = 0;
      for (const ResidualSite site : denoiser.residual_sites) {
        const int64_t bytes = pass.BytesOf(denoiser.value(denoiser.ValueAt(site)));
        if (is_first() || stage_.range.Holds(site.segment)) residuals += bytes;
        if (is_first() && !stage_.range.Holds(site.segment)) sent += bytes;
        largest = std::max(largest, bytes);
      }
      int64_t steering = 0;
      for (const NetworkShape* control : Controls()) {
        const SegmentRange all = control->all();
        const int64_t input = pass.rows * WholeBytes(control->input);
        const int64_t sums = job_.controls.size() > 1 ? residuals : 0;
        steering = std::max(
            steering, 2 * input + std::max(sums + StageBytes(*control, all, pass), 2 * residuals));
        stale += StaleCacheBytes(*control, all, pass);
      }
      network += residuals + largest;
      // Each network's graph keeps its outputs, and the next has a copy of its inputs.
      network =
          stage_.backend.is_cpu ? std::max(network, steering) : network + steering + residuals;
    }
    // A send's tensors are let go some sends later.
    if (layout_.mesh.pipeline > 1) held += layout_.mesh.pipeline * sent;
    if (layout_.is_displaced()) {
      // A CPU packs what is on its way, and a codec keeps what has been delivered.
      const bool has_copy = stage_.backend.is_cpu || layout_.wire != Wire::kNone;
      held += stale * rows_ / pass.rows * (has_copy ? 2 : 1);
      network = std::max(network, EncodingBytes(stale, pass));
    }
    network += GatheredWeightBytes() + 2 * rows_ * WholeBytes(denoiser.output());
    if (!job_.has_previews) return Allowing(held + network);
    // A graph keeps its memory between steps.
    const int64_t preview = Decoding(PreviewSize(), 1, decoder_tile_values);
    return Allowing(held +
                    (stage_.backend.is_cpu ? std::max(network, preview) : network + preview));
  }

  // The job's rows are gone by then.
  int64_t Decoding(int64_t tile_values) const {
    return Allowing(LatentBytes() + Decoding(job_.size, job_.frames, tile_values));
  }

 private:
  bool is_first() const { return stage_.range.begin == 0; }

  // For what the arithmetic leaves out, and for a GPU allocator's partly used blocks.
  int64_t Allowing(int64_t bytes) const {
    return stage_.workspace_bytes + bytes + bytes / (stage_.backend.is_cpu ? 20 : 6);
  }

  // One row's, at level 0.
  int64_t WholeBytes(const ValueShape& value) const {
    return latent_.pixels() * value.channels * stage_.backend.value_bytes;
  }

  // With the sampler's history and its noise.
  int64_t LatentBytes() const {
    const int64_t copies = is_first() ? 6 : 3;
    const int64_t side = std::max(1, stage_.denoiser.patch_size);
    return copies * latent_.pixels() * side * side * stage_.decoder.input.channels * kFloatBytes;
  }

  std::vector<const NetworkShape*> Controls() const {
    std::vector<const NetworkShape*> networks;
    for (const std::string& name : job_.controls) {
      if (is_first() && stage_.controls.contains(name))
        networks.push_back(&stage_.controls.at(name));
    }
    return networks;
  }

  int64_t HintBytes() const {
    int64_t bytes = 0;
    for (const NetworkShape* control : Controls()) bytes += WholeBytes(control->input);
    return bytes;
  }

  // What it takes to make a row's context from its prompt.
  int64_t PromptBytes() const {
    // The text encoders, and the rows' keys and values before they are packed.
    constexpr int64_t kTextTensors = 24;
    const NetworkShape& denoiser = stage_.denoiser;
    const int64_t tokens = denoiser.text_tokens();
    const int64_t channels = denoiser.text_channels();
    int64_t most = kTextTensors * tokens * channels * kFloatBytes;
    if (is_first()) {
      // Beside a third of those, T5 holds its bias and its scores before and after softmax. It has
      // a head for each 64 channels, within these bounds.
      const int64_t heads = std::clamp<int64_t>(channels / 64, 3, 64);
      most = std::max(most, most / 3 + 3 * heads * tokens * tokens * kFloatBytes);
    }
    // The denoiser's own feed-forward layers for the text alone.
    for (int i = stage_.range.begin; i < stage_.range.end; ++i) {
      for (const LayerShape& whole : denoiser.segments[i].layers) {
        if (whole.per_pixel || whole.tokens != Tokens::kText || whole.role != Role::kExpanding)
          continue;
        const LayerShape layer = whole.Sliced(0, layout_.mesh.tensor);
        most = std::max(most, tokens * (4 * layer.in + 2 * layer.out) * stage_.backend.value_bytes);
      }
    }
    return most;
  }

  // The codec takes a transformer's bucket of keys and values whole, between two layers: joined,
  // as a change, and with the plain kernels through three more copies in fp32.
  int64_t EncodingBytes(int64_t stale, const Pass& pass) const {
    int64_t layers = 0;
    for (int i = stage_.range.begin; i < stage_.range.end; ++i) {
      layers += std::ranges::count(stage_.denoiser.segments[i].layers,
                                   LayerShape::Kind::kSelfAttention, &LayerShape::kind);
    }
    if (layout_.wire == Wire::kNone || stage_.denoiser.blocks.end == 0 || layers == 0) return 0;
    const int64_t own =
        stale / pass.bands / layers * std::min<int64_t>(layers, layout_.comm_checkpoint);
    return 2 * own + (pass.backend.is_fused ? 0 : 3 * own / pass.backend.value_bytes * kFloatBytes);
  }

  // The keys and values of the rows' prompts, or the streams that they become.
  int64_t TextBytes() const {
    const NetworkShape& denoiser = stage_.denoiser;
    if (denoiser.patch_size > 0) {
      return rows_ * denoiser.text_tokens() * denoiser.output_of(denoiser.blocks.begin).channels *
             stage_.backend.value_bytes;
    }
    int64_t channels = 0;
    const auto add = [&](const NetworkShape& network, SegmentRange range) {
      for (int i = range.begin; i < range.end; ++i) {
        for (const LayerShape& layer : network.segments[i].layers)
          if (layer.kind == LayerShape::Kind::kCrossAttention) channels += 2 * layer.out;
      }
    };
    add(denoiser, stage_.range);
    for (const NetworkShape* control : Controls()) add(*control, control->all());
    return rows_ * job_.text_chunks * denoiser.text_tokens() * channels *
           stage_.backend.value_bytes;
  }

  int64_t BytesOf(const std::vector<ValueId>& values, const Pass& pass) const {
    int64_t bytes = 0;
    for (const ValueId id : values) bytes += pass.BytesOf(stage_.denoiser.value(id));
    return bytes;
  }

  // Of the running segment and the next.
  int64_t GatheredWeightBytes() const {
    int64_t most = 0;
    for (int i = stage_.range.begin; layout_.shard_weights && i < stage_.range.end; ++i)
      most = std::max(most, stage_.denoiser.segments[i].parameters());
    return 2 * most * stage_.backend.value_bytes;
  }

  Pass DenoiserPass() const {
    const Mesh& mesh = layout_.mesh;
    const int deepest = stage_.denoiser.deepest_level();
    const Bands bands(latent_, deepest, mesh.bands());
    Extent part = bands.Tallest();
    if (layout_.SplitsColumns(/*step=*/1)) {
      const Extent columns = Bands(latent_.Transposed(), deepest, mesh.patch).Tallest();
      if (columns.pixels() > part.pixels()) part = columns;
    }
    return {.backend = stage_.backend,
            .whole = latent_,
            .part = part,
            .in_bands = layout_.bands_exchange(),
            .rows = layout_.micro_batch_count() > 1 ? 1 : rows_,
            .tensor_ranks = mesh.tensor,
            .tensor_scope = layout_.tensor_scope,
            .bands = bands.count(),
            .trades_heads = mesh.sequence > 1,
            .text_tokens = stage_.denoiser.text_tokens()};
  }

  // No less than tasks::DiffusionJob's.
  Extent PreviewSize() const {
    const ValueShape& latent = stage_.decoder.input;
    if (latent.time_level > 0) return job_.size;
    constexpr int64_t kLongestSide = 32;
    const Extent small = job_.size.AtLevel(latent.level + 2);
    return {std::min(small.height, kLongestSide) << latent.level,
            std::min(small.width, kLongestSide) << latent.level};
  }

  int64_t Decoding(Extent size, int64_t frames, int64_t tile_values) const {
    if (stage_.range.end < stage_.denoiser.size()) return 0;
    const NetworkShape& decoder = stage_.decoder;
    const int ranks = layout_.mesh.group_size() / layout_.mesh.pipeline;
    const Pass pass = {stage_.vae_backend, size, Bands(size, decoder.input.level, ranks).Tallest(),
                       ranks > 1};
    // A frame as it is gathered, in fp32, and in bytes, beside the one whose file is being made.
    const int64_t frame_bytes =
        size.pixels() * kColours * ((ranks > 1 ? pass.backend.value_bytes : 0) + kFloatBytes + 2);
    if (decoder.input.time_level > 0)
      return StreamedBytes(decoder, pass, frames, tile_values, frame_bytes);
    return std::max(TiledBytes(decoder, pass, tile_values),
                    pass.BytesOf(decoder.output()) + frame_bytes);
  }

  const StageShape& stage_;
  const Layout& layout_;
  const JobShape& job_;
  Extent latent_;
  int64_t rows_;  // On one rank.
};

// Tries `first`, and then from `next` down to `least`. Returns the tile's values and their bytes.
std::pair<int64_t, int64_t> ChooseTiles(int64_t first, int64_t next, int64_t least,
                                        int64_t room_bytes,
                                        const std::function<int64_t(int64_t)>& bytes_of) {
  std::pair<int64_t, int64_t> best = {first, bytes_of(first)};
  for (int64_t values = next; values > least && best.second > room_bytes / 10 * 9; values /= 2) {
    // Smaller tiles take longer, which a slight saving is not worth unless it makes the job fit.
    const int64_t bytes = bytes_of(values);
    const int64_t worth = best.second > room_bytes ? 0 : best.second / 10;
    if (bytes < best.second - worth) best = {values, bytes};
  }
  return best;
}

}  // namespace

MemoryPlan PlanMemory(const StageShape& stage, const Layout& layout, const JobShape& job) {
  const JobMemory memory(stage, layout, job);
  // A VAE's values have from a fraction of one to this many for each pixel.
  constexpr int64_t kMostChannels = 256;
  const int64_t largest = kMostChannels * job.size.pixels();
  const int64_t least = job.size.pixels() / 16;
  const bool is_video = stage.decoder.input.time_level > 0;
  MemoryPlan plan;
  std::tie(plan.encoder_tile_values, plan.admission_bytes) =
      ChooseTiles(kUntiled, largest + kMostChannels * ReferencePixels(job), least, stage.room_bytes,
                  [&](int64_t values) { return memory.Admitting(values); });
  std::tie(plan.decoder_tile_values, plan.decoding_bytes) =
      ChooseTiles(is_video ? kVideoTileValues : kUntiled, is_video ? kVideoTileValues / 2 : largest,
                  least, stage.room_bytes, [&](int64_t values) { return memory.Decoding(values); });
  plan.step_bytes = memory.Stepping(plan.decoder_tile_values);
  if (job.is_refined && !stage.refiner.segments.empty()) {
    StageShape refining = stage;
    refining.denoiser = stage.refiner;
    refining.range = stage.refiner_range;
    refining.controls.clear();
    plan.step_bytes = std::max(plan.step_bytes,
                               JobMemory(refining, layout, job).Stepping(plan.decoder_tile_values));
  }
  return plan;
}

}  // namespace tessera::planner
