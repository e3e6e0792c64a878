// In the place of the kernels, in a build without nvcc. Nothing gets past DeviceType.
#include <stdexcept>

#include "worker/kernels/gpu/hopper/attention.h"
#include "worker/kernels/gpu/hopper/product.h"
#include "worker/kernels/gpu/runtime.h"

namespace tessera::kernels::gpu {
namespace {

[[noreturn]] void Absent() { throw std::logic_error("this build has no fused kernels"); }

}  // namespace

std::optional<c10::DeviceType> DeviceType() { return std::nullopt; }

std::string DescribeCard() { Absent(); }
int Multiprocessors() { Absent(); }
Stream CurrentStream() { Absent(); }
bool IsCapturing() { Absent(); }
double Seconds(const std::function<void()>&) { Absent(); }
bool LibraryTakes(const Product&) { Absent(); }
bool MultiplyInLibrary(const Product&, int) { Absent(); }
bool LibraryConvolves(const Product&) { Absent(); }
bool ConvolveInLibrary(const Product&, int) { Absent(); }

void ApplyEpilogue(const EpilogueArguments&, Stream) { Absent(); }
void AddBias(const AddBiasArguments&, Stream) { Absent(); }
void CopyBlocks(const CopyArguments&, Stream) { Absent(); }
void SamplerStep(const SamplerArguments&, Stream) { Absent(); }
void NormaliseRows(const RowNormArguments&, Stream) { Absent(); }
void AddNormalised(const AddNormalisedArguments&, Stream) { Absent(); }
void NormaliseHeads(const HeadNormArguments&, Stream) { Absent(); }
void NormaliseQk(const QkNormArguments&, Stream) { Absent(); }
void QuantiseRows(const QuantiseRowsArguments&, Stream) { Absent(); }
void GroupNorm(const GroupInput&, const MomentTable&, float*, const GroupOutput&, Stream) {
  Absent();
}
void GroupMoments(const GroupInput&, const MomentTable&, float*, Stream) { Absent(); }
void EncodeLevels(const LevelFormat&, float, const void*, uint8_t*, Stream) { Absent(); }
void DecodeLevels(const LevelFormat&, const uint8_t*, void*, Stream) { Absent(); }

bool hopper::IsPresent() { Absent(); }
std::vector<Way> hopper::Tilings(const Product&) { Absent(); }
std::vector<Way> hopper::Tilings(const Attention&) { Absent(); }
void hopper::Attend(const Attention&, const std::string&, Stream) { Absent(); }
void hopper::Multiply(const Product&, const std::string&, Stream) { Absent(); }

}  // namespace tessera::kernels::gpu
