#include "server/options.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

#include "tests/support/files.h"

namespace tessera::server {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

absl::StatusOr<std::optional<ServerOptions>> Parse(const std::string& flags, bool has_gpu = false,
                                                   const Environment& environment = {}) {
  return ParseOptions(absl::StrSplit(flags, ' ', absl::SkipEmpty()),
                      {.installation = {"/opt/tessera/bin"},
                       .has_gpu = has_gpu,
                       .cores = 8,
                       .environment = environment});
}

TEST(Options, ByDefaultServesTheBuiltInModelOnLoopback) {
  const ServerOptions options = Parse("").value().value();
  EXPECT_EQ(options.grpc.ToString(), "127.0.0.1:50051");
  EXPECT_EQ(options.http.ToString(), "127.0.0.1:8000");
  EXPECT_EQ(options.cluster.files.model, "/opt/tessera/share/tessera/models/postcard");
  EXPECT_EQ(options.cluster.device, DeviceKind::kCpu);
  EXPECT_EQ(options.cluster.precision, Precision{Dtype::kFp32});
}

TEST(Options, UsesGpusInFp16WhereThereAreAny) {
  const ClusterOptions cluster = Parse("--parallel patch=4", /*has_gpu=*/true).value()->cluster;
  EXPECT_EQ(cluster.device, DeviceKind::kCuda);
  EXPECT_EQ(cluster.precision, Precision{Dtype::kFp16});
  EXPECT_THAT(cluster.device_indices, ElementsAre(0, 1, 2, 3));
  EXPECT_EQ(cluster.threads, 2);
}

TEST(Options, LeavesTheDtypeToTheModelOnGpusUnlessItIsGiven) {
  const auto chooses = [](const char* flags) {
    return Parse(flags, /*has_gpu=*/true).value()->cluster.model_chooses_dtype;
  };
  EXPECT_TRUE(chooses(""));
  EXPECT_TRUE(chooses("--quantize fp8"));
  EXPECT_FALSE(chooses("--dtype fp16"));
  EXPECT_FALSE(chooses("--device cpu"));
}

TEST(Options, EveryListedDeviceGetsAWorker) {
  // No worker is installed here to say which axis suits the model.
  for (const auto& [flags, mesh, elastic] :
       {std::tuple("--devices 0,1,2,3", "cfg=2,bands=2", true),
        {"--devices 0,1,2 --parallel auto", "bands=3", true},
        {"--devices 0,1,2,3 --parallel cfg=2,patch=2", "cfg=2,patch=2", false},
        {"--parallel replica=2,cfg=2 --elastic", "replica=2,cfg=2", true},
        {"--devices 0,1,2,3 --elastic=false", "replica=2,cfg=2", false},
        {"--devices 0,1,2 --elastic=false", "replica=3", false},
        {"--devices 0,1 --shard-weights", "cfg=2", false},
        {"--devices 0,1 --wire int8", "cfg=2", false},
        {"--devices 0,1 --patch-mode stale_gn", "cfg=2", false},
        {"--devices 0", "", false},
        {"--devices 0 --elastic", "", false},
        {"--device cpu --elastic", "", false}}) {
    const Layout layout = Parse(flags).value()->cluster.layout;
    EXPECT_EQ(layout.mesh.ToString(), mesh) << flags;
    EXPECT_EQ(layout.elastic, elastic) << flags;
  }
}

TEST(Options, ReadsSizesToWarmUp) {
  EXPECT_THAT(Parse("--warmup-sizes 832x1216,64X64,").value()->cluster.warmup_sizes,
              ElementsAre(Extent{1216, 832}, Extent{64, 64}));
  EXPECT_THAT(Parse("--warmup-sizes 1024").status().ToString(),
              HasSubstr("--warmup-sizes 1024: must be WIDTHxHEIGHT"));
}

TEST(Options, QuantisationIsApartFromTheActivationsType) {
  const auto precision = [](const char* flags) { return Parse(flags).value()->cluster.precision; };
  EXPECT_EQ(precision("--dtype fp8"), (Precision{Dtype::kFp16, Quantize::kFp8}));
  EXPECT_EQ(precision("--dtype bf16 --quantize fp8"), (Precision{Dtype::kBf16, Quantize::kFp8}));
  EXPECT_EQ(precision("--quantize fp8"), (Precision{Dtype::kFp32, Quantize::kFp8}));
  EXPECT_EQ(SpellDtype(precision("--dtype fp8")), "fp8");
  EXPECT_EQ(SpellDtype(precision("--dtype bf16 --quantize fp8")), "bf16");
  EXPECT_THAT(Parse("--dtype fp8 --quantize none").status().ToString(),
              HasSubstr("use --dtype fp16"));
}

TEST(Options, KernelsAreFusedUnlessAFlagOrAVariableSaysOtherwise) {
  EXPECT_EQ(Parse("").value()->cluster.kernels, Kernels::kFused);
  EXPECT_EQ(Parse("--kernels reference").value()->cluster.kernels, Kernels::kReference);
  EXPECT_EQ(Parse("", false, {{"TESSERA_KERNELS", "reference"}}).value()->cluster.kernels,
            Kernels::kReference);
}

TEST(Options, Fp8CannotBeSharded) {
  EXPECT_THAT(Parse("--quantize fp8 --parallel cfg=2 --shard-weights").status().ToString(),
              HasSubstr("use fp16"));
  EXPECT_THAT(Parse("--dtype fp8 --parallel cfg=2 --shard-weights").status().ToString(),
              HasSubstr("use fp16"));
}

TEST(Options, ReadsAnIpv6Address) {
  const Address address = Parse("--http [::1]:9").value()->http;
  EXPECT_EQ(address.host, "::1");
  EXPECT_EQ(address.ToString(), "[::1]:9");
}

TEST(Options, ListeningBeyondLoopbackTakesKeysOrAFlag) {
  const testing::ScratchFolder scratch;
  const std::string keys = scratch / "keys";
  testing::WriteFile(keys, "a-long-enough-key");
  for (const std::string flags : {"--listen 0.0.0.0:1", "--http [::]:1", "--listen 10.1.2.3:1"}) {
    EXPECT_THAT(Parse(flags).status().ToString(), HasSubstr("--allow-unauthenticated"));
    EXPECT_TRUE(Parse(flags + " --allow-unauthenticated").ok());
    EXPECT_TRUE(Parse(absl::StrCat(flags, " --api-keys-file ", keys)).ok());
  }
  EXPECT_TRUE(Parse("--listen localhost:1 --http 127.9.9.9:1").ok());
  EXPECT_THAT(
      Parse("--worker-listen 0.0.0.0:1 --worker-token-file " + keys + " --api-keys-file " + keys)
          .status()
          .ToString(),
      HasSubstr("a client could pose as a worker"));
}

TEST(Options, CommandLineGoesBeforeTheEnvironmentAndThatBeforeTheFile) {
  const testing::ScratchFolder scratch;
  const std::string file = scratch / "tessera.toml";
  testing::WriteFile(
      file,
      "\uFEFFmodel = 'sdxl'\r\ndevices = [2, 3]\r\nmax_batch = 1\r\nmax-queue = 1\r\n"
      "max-count = 1\r\nworker-timeout = 2.5\r\nno-cuda-graphs = true\r\nlog-prompts = true");
  const Environment environment = {{"TESSERA_CONFIG", file},       {"TESSERA_MAX_BATCH", "2"},
                                   {"TESSERA_MAX_QUEUE", "2"},     {"TESSERA_LOG_PROMPTS", "0"},
                                   {"TESSERA_PORT", "tcp://x:80"}, {"TESSERA_CACHE", "/cache"},
                                   {"TESSERA_API_KEY", "key"},     {"TESSERA_DTYPE", ""}};
  const ClusterOptions cluster = Parse("--max-batch=3", false, environment).value()->cluster;
  EXPECT_EQ(cluster.max_batch, 3);
  EXPECT_EQ(cluster.limits.queue, 2);
  EXPECT_EQ(cluster.limits.count, 1);
  EXPECT_EQ(cluster.files.model, scratch / "sdxl");
  EXPECT_THAT(cluster.device_indices, ElementsAre(2, 3));
  EXPECT_EQ(cluster.timeouts.silence, absl::Milliseconds(2500));
  EXPECT_FALSE(cluster.cuda_graphs);
  EXPECT_FALSE(cluster.log_prompts);
}

TEST(Options, ModelsInAFileAreFromItsFolderOrTheHub) {
  const testing::ScratchFolder scratch;
  std::filesystem::create_directories(scratch / "nets/edges");
  testing::WriteFile(scratch / "tessera.toml",
                     "model = 'org/name'\ncontrolnet = ['a=nets/edges', 'b=org/depth']");
  const ModelFiles files =
      Parse("--config " + (scratch / "tessera.toml").string()).value()->cluster.files;
  EXPECT_EQ(files.model, "org/name");
  EXPECT_EQ(files.controlnets, (std::map<std::string, std::string>{{"a", scratch / "nets/edges"},
                                                                   {"b", "org/depth"}}));
}

TEST(Options, ReadsTheBoundsOnModelsAndWhereStepTimesComeFrom) {
  const ClusterOptions plain = Parse("").value()->cluster;
  EXPECT_EQ(plain.model_cache_bytes, 0);
  EXPECT_EQ(plain.weight_memory_bytes, 0);
  EXPECT_TRUE(plain.measures_steps);
  const ClusterOptions cluster =
      Parse("--model-cache 24 --weight-memory 0.5 --step-times planned").value()->cluster;
  EXPECT_EQ(cluster.model_cache_bytes, 24'000'000'000);
  EXPECT_EQ(cluster.weight_memory_bytes, 500'000'000);
  EXPECT_FALSE(cluster.measures_steps);
  EXPECT_THAT(Parse("--model-cache 0").status().ToString(), HasSubstr("must be from"));
}

TEST(Options, TheFirstModelIsTheDefaultAndPathsMayHaveCommasAndEquals) {
  const testing::ScratchFolder scratch;
  const std::string odd = scratch / "lr=1,b=2";
  std::filesystem::create_directory(odd);
  testing::WriteFile(scratch / "tessera.toml", "model = ['a = lr=1,b=2', 'lr=1,b=2']");
  for (const std::string& flags : {absl::StrCat("--model a=", odd, " --model ", odd),
                                   "--config " + (scratch / "tessera.toml").string()}) {
    const ModelFiles files = Parse(flags).value()->cluster.files;
    EXPECT_EQ(files.name, "a");
    EXPECT_EQ(files.model, odd);
    EXPECT_EQ(files.other_models, (std::map<std::string, std::string>{{"lr=1,b=2", odd}}));
  }
  const ModelFiles one = Parse("", false, {{"TESSERA_MODEL", odd}}).value()->cluster.files;
  EXPECT_EQ(one.model, odd);
  EXPECT_FALSE(one.has_several_models());
}

TEST(Options, NamesTheLineAndTheKeyThatWasMeant) {
  const testing::ScratchFolder scratch;
  const std::string file = scratch / "tessera.toml";
  for (const auto& [text, message] :
       {std::pair("\nmax_bacth = 2", "line 2: there is no key max_bacth (did you mean max-batch?)"),
        {"api-keys = 'a'", "did you mean api-keys-file?"},
        {"max-batch = 0", "line 1: --max-batch 0: must be from 1"},
        {"max-batch = 1\nmax_batch = 2", "max-batch is given twice"},
        {"dtype = fp16", "line 1: is not TOML"},
        {"[server]\nmodel = 'a'", "[server]: keys stand by themselves"},
        {"api-keys-file = ''", "must name a file"},
        {"shard-weights = 'maybe'", "must be true or false"}}) {
    testing::WriteFile(file, text);
    EXPECT_THAT(Parse("--config " + file).status().ToString(), HasSubstr(message));
  }
  EXPECT_THAT(Parse("", false, {{"TESSERA_API_KEY_FILE", "a"}}).status().ToString(),
              HasSubstr("did you mean TESSERA_API_KEYS_FILE?"));
  for (const Environment& guard_off : {Environment{{"TESSERA_API_KEYS_FILE", ""}},
                                       {{"TESSERA_API_KEYS", "a"}},
                                       {{"TESSERA_TLS_CERT_FILE", "a"}}}) {
    EXPECT_THAT(Parse("", false, guard_off).status().ToString(),
                HasSubstr(guard_off.begin()->first));
  }
}

TEST(Options, NamesWhatIsWrong) {
  for (const auto& [flags, message] :
       {std::pair("--devices 0 --parallel cfg=2", "lists 1, but --parallel cfg=2 needs 2"),
        {"--paralel cfg=2", "--paralel: there is no such flag (did you mean --parallel?)"},
        {"--devices 0,1 --elastic --wire int8", "--elastic with --wire int8"},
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
