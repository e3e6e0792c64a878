#include "server/options.h"

#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

namespace tessera::server {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

absl::StatusOr<std::optional<ServerOptions>> Parse(const std::string& flags, bool has_gpu = false) {
  return ParseOptions(absl::StrSplit(flags, ' ', absl::SkipEmpty()),
                      {.installation = {"/opt/tessera/bin"}, .has_gpu = has_gpu, .cores = 8});
}

TEST(Options, ByDefaultServesTheBuiltInModelOnLoopback) {
  const ServerOptions options = Parse("").value().value();
  EXPECT_EQ(options.grpc.ToString(), "127.0.0.1:50051");
  EXPECT_EQ(options.http.ToString(), "127.0.0.1:8000");
  EXPECT_EQ(options.cluster.model, "/opt/tessera/share/tessera/models/postcard");
  EXPECT_EQ(options.cluster.device, DeviceKind::kCpu);
  EXPECT_EQ(options.cluster.dtype, Dtype::kFp32);
}

TEST(Options, UsesGpusInFp16WhereThereAreAny) {
  const ClusterOptions cluster = Parse("--parallel patch=4", /*has_gpu=*/true).value()->cluster;
  EXPECT_EQ(cluster.device, DeviceKind::kCuda);
  EXPECT_EQ(cluster.dtype, Dtype::kFp16);
  EXPECT_THAT(cluster.device_indices, ElementsAre(0, 1, 2, 3));
  EXPECT_EQ(cluster.threads, 2);
}

TEST(Options, EveryListedDeviceGetsAWorker) {
  EXPECT_EQ(Parse("--devices 0,1,2,3").value()->cluster.layout.mesh.ToString(), "replica=2,cfg=2");
  EXPECT_EQ(Parse("--devices 0,1,2").value()->cluster.layout.mesh.ToString(), "replica=3");
}

TEST(Options, ReadsAnIpv6Address) {
  const Address address = Parse("--http [::1]:9").value()->http;
  EXPECT_EQ(address.host, "::1");
  EXPECT_EQ(address.ToString(), "[::1]:9");
}

TEST(Options, NamesWhatIsWrong) {
  for (const auto& [flags, message] :
       {std::pair("--devices 0 --parallel cfg=2", "lists 1, but --parallel cfg=2 needs 2"),
        {"--devices a", "--devices a: must be GPU numbers"},
        {"--dtype half", "--dtype half: must be bf16|fp16|fp32"},
        {"--listen 50051", "--listen 50051: must be HOST:PORT"},
        {"--http localhost:99999", "must be HOST:PORT"},
        {"--max-batch 0", "--max-batch 0: must be from 1 to 1024"}}) {
    EXPECT_THAT(Parse(flags).status().ToString(), HasSubstr(message));
  }
}

}  // namespace
}  // namespace tessera::server
