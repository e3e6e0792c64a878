#include "common/model_files/model_location.h"

#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/scoped_variable.h"

namespace tessera::testing {
namespace {

using ::testing::HasSubstr;

class ModelLocationTest : public ::testing::Test {
 protected:
  // Returns the snapshot of org/name that it makes in this cache.
  std::filesystem::path AddTo(const std::string& cache) const {
    const auto repository = scratch / cache / "models--org--name";
    for (const char* folder : {"refs", "snapshots/0ld", "snapshots/abc123"}) {
      std::filesystem::create_directories(repository / folder);
    }
    WriteFile(repository / "refs/main", "abc123\n");
    return repository / "snapshots/abc123";
  }
  static std::string Error(const std::string& name) {
    return std::string(LocateModel(name).status().message());
  }

  ScratchFolder scratch;
  ScopedVariable home{"HOME", scratch.path().string()};
  ScopedVariable no_cache{"HF_HUB_CACHE", std::nullopt};
  ScopedVariable no_old_cache{"HUGGINGFACE_HUB_CACHE", std::nullopt};
  ScopedVariable no_hub_home{"HF_HOME", std::nullopt};
  ScopedVariable no_xdg{"XDG_CACHE_HOME", std::nullopt};
};

TEST_F(ModelLocationTest, AnExistingPathStaysAsItIs) {
  EXPECT_EQ(LocateModel("models/postcard").value(), kPostcard);
}

TEST_F(ModelLocationTest, EachVariableOutranksTheLast) {
  const auto expect_in = [&](const std::string& cache) {
    const auto snapshot = AddTo(cache);
    EXPECT_EQ(LocateModel("org/name").value(), snapshot);
  };
  expect_in(".cache/huggingface/hub");
  const ScopedVariable xdg("XDG_CACHE_HOME", (scratch / "xdg").string());
  expect_in("xdg/huggingface/hub");
  const ScopedVariable hub_home("HF_HOME", "~/home");
  expect_in("home/hub");
  const ScopedVariable cache("HF_HUB_CACHE", "${HOME}/cache");
  expect_in("cache");
}

TEST_F(ModelLocationTest, GivesTheCommandThatFetches) {
  EXPECT_THAT(Error("org/name"), HasSubstr("run `./run fetch org/name`"));
  std::filesystem::remove(AddTo(".cache/huggingface/hub"));
  EXPECT_THAT(Error("org/name"), HasSubstr("run `./run fetch org/name`"));
}

TEST_F(ModelLocationTest, DoesNotOfferToFetchAMistypedPath) {
  for (const std::string path :
       {"", "none", "./none", "../none", "/none", "a/b/c", "a/b c", "models/none.safetensors"}) {
    EXPECT_EQ(Error(path), path + ": there is no such model folder or file");
  }
}

TEST_F(ModelLocationTest, TellsTheRepositoryOfACachedFile) {
  EXPECT_EQ(CachedRepositoryOf(AddTo("hub") / "unet"), "org/name");
  EXPECT_EQ(CachedRepositoryOf(kPostcard), std::nullopt);
}

}  // namespace
}  // namespace tessera::testing
