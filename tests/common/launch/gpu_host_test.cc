#include "common/launch/gpu_host.h"

#include <gmock/gmock.h>

#include "tests/support/files.h"

namespace tessera::testing {
namespace {

using ::testing::HasSubstr;

// Stands in for the root of a host's files.
class HostWithFiles : public ::testing::Test {
 protected:
  void Add(const std::string& file, const std::string& text = "") {
    create_directories((root / file).parent_path());
    WriteFile(root / file, text);
  }
  void AddPciDevice(const std::string& address, const std::string& vendor,
                    const std::string& kind) {
    Add("sys/bus/pci/devices/" + address + "/vendor", vendor + "\n");
    Add("sys/bus/pci/devices/" + address + "/class", kind + "\n");
  }
  bool has_gpu() const { return GpuHost::Detect(root.path(), {}).has_gpu; }

  ScratchFolder root;
};

TEST_F(HostWithFiles, HasAGpuByTheDriversDevice) {
  EXPECT_FALSE(has_gpu());
  Add("dev/nvidiactl");
  EXPECT_TRUE(has_gpu());
}

TEST_F(HostWithFiles, HasAGpuUnderWsl) {
  Add("usr/lib/wsl/lib/libcuda.so.1");
  EXPECT_FALSE(has_gpu());
  Add("dev/dxg");
  EXPECT_TRUE(has_gpu());
}

TEST_F(HostWithFiles, HasAGpuByACardWithNoDriver) {
  AddPciDevice("0000:00:02.0", "0x8086", "0x030000");
  AddPciDevice("0000:05:00.0", "0x10de", "0x068000");  // An NVSwitch.
  AddPciDevice("0000:06:00.0", "0x10de", "0x030200");
  std::filesystem::create_symlink("../vfio-pci", root / "sys/bus/pci/devices/0000:06:00.0/driver");
  EXPECT_FALSE(has_gpu());
  AddPciDevice("0000:07:00.0", "0x10de", "0x030200");
  EXPECT_TRUE(has_gpu());
}

TEST(GpuHost, OnlyAChoiceLeavesAGpuUnusedAndIsNamed) {
  for (const char* visible : {"", "-1", "NoDevFiles"}) {
    const GpuHost host = {.has_gpu = true, .visible_devices = visible};
    EXPECT_FALSE(host.defaults_to_gpu());
    EXPECT_THAT(host.WhyGpuIsUnused(), HasSubstr("CUDA_VISIBLE_DEVICES"));
    EXPECT_THAT(host.WhyCudaFails(13000, 13000, ""), HasSubstr("hides them all"));
  }
  EXPECT_TRUE((GpuHost{.has_gpu = true, .visible_devices = "GPU-8932f937,1"}).defaults_to_gpu());
  const GpuHost cpu_build = {.has_gpu = true, .build_has_cuda = false};
  EXPECT_FALSE(cpu_build.defaults_to_gpu());
  EXPECT_THAT(cpu_build.WhyGpuIsUnused(), HasSubstr("built without CUDA"));
  EXPECT_EQ((GpuHost{.visible_devices = ""}).WhyGpuIsUnused(), "");
}

TEST(GpuHost, ExplainsWhatCudaDoesNot) {
  const GpuHost host = {.has_gpu = true, .visible_devices = "7"};
  EXPECT_THAT(host.WhyCudaFails(0, 13000, ""), HasSubstr("no libcuda.so.1"));
  EXPECT_EQ(host.WhyCudaFails(12040, 13000, ""),
            "the driver is for CUDA 12.4: install NVIDIA's driver for CUDA 13 (580 or later)");
  // A driver serves every release of its major version.
  EXPECT_THAT(host.WhyCudaFails(12020, 12080, "no device"),
              HasSubstr("\"no device\", and CUDA_VISIBLE_DEVICES is \"7\""));
}

TEST(GpuHost, ACardNeedsCodeOfItsGenerationOrEarlierPtx) {
  const std::string flags =
      "-gencode;arch=compute_75,code=sm_75;-gencode;arch=compute_80,code=sm_80;"
      "-gencode;arch=compute_120a,code=sm_120a";
  for (const int capability : {75, 80, 89, 120})
    EXPECT_EQ(WhyCardIsUnsupported(capability, flags), "");
  EXPECT_EQ(WhyCardIsUnsupported(70, flags),
            "has compute capability 7.0, and this LibTorch has code only for 7.5, 8.0, 12.0");
  EXPECT_NE(WhyCardIsUnsupported(130, flags), "");
  EXPECT_EQ(WhyCardIsUnsupported(130, flags + ";-gencode;arch=compute_120,code=compute_120"), "");
  EXPECT_EQ(WhyCardIsUnsupported(61, ""), "");
}

}  // namespace
}  // namespace tessera::testing
