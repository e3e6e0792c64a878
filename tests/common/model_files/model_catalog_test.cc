#include "common/model_files/model_catalog.h"

#include <sys/inotify.h>
#include <unistd.h>

#include <array>

#include <gmock/gmock.h>

#include "tests/support/files.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class ModelCatalog : public ::testing::Test {
 protected:
  ModelCatalog() {
    for (const char* file : {"ink.safetensors",
                             "ink.gguf",
                             "ink.yaml",
                             "ink.json",
                             "ink.preview.png",
                             "ink.civitai.info",
                             "ink.vae.safetensors",
                             "SD 1.5/Dream v2.1.SAFETENSORS",
                             "SD 1.5/mixed.SafeTensors",
                             "caf\xE9.safetensors",
                             "caf\xE8.safetensors",
                             "old.ckpt",
                             "xl/base/model_index.json",
                             "xl/base/whole.safetensors",
                             "xl/base/text_encoder/config.json",
                             "xl/base/text_encoder/model.safetensors",
                             "gpt/config.json",
                             "gpt/model.safetensors",
                             "vae/config.json",
                             "vae/diffusion_pytorch_model.safetensors",
                             "._ink.safetensors",
                             ".cache/hidden.safetensors",
                             "chrome.safetensors.crdownload",
                             "aria.safetensors",
                             "aria.safetensors.aria2",
                             "firefox.gguf",
                             "firefox.gguf.part",
                             "../outside.safetensors",
                             "../disk/far.gguf"}) {
      Add(file);
    }
    std::filesystem::create_directory_symlink("../disk", root / "linked");
    std::filesystem::create_directory_symlink("xl", root / "alias");
    std::filesystem::create_directory_symlink("..", root / "xl/loop");
    std::filesystem::create_directory_symlink("..", root / "above");
    std::filesystem::create_directory_symlink(".", scratch / "disk/again");
    std::filesystem::create_symlink("nothing", root / "dangling.safetensors");
    std::filesystem::create_symlink("self.safetensors", root / "self.safetensors");
  }

  void Add(const std::string& file, const std::string& bytes = "weights") const {
    const std::filesystem::path path = (root / file).lexically_normal();
    std::filesystem::create_directories(path.parent_path());
    WriteFile(path, bytes);
  }

  // The model's path below the root, or the error.
  std::string Find(const std::string& name) const {
    const absl::StatusOr<CatalogEntry> entry = FindModel(files, name);
    if (!entry.ok()) return entry.status().ToString();
    return std::filesystem::path(entry->files.model).lexically_relative(root);
  }

  const ScratchFolder scratch;
  const std::filesystem::path root = scratch / "models";
  ModelFiles files = {.model = kPostcard, .model_dir = root};
};

TEST_F(ModelCatalog, ListsTheModelsAndNothingElseAndFindsEach) {
  const std::vector<std::string> names = ListModelNames(files);
  EXPECT_THAT(names, ElementsAre("postcard", "SD 1.5/Dream v2.1", "SD 1.5/mixed", "caf%E8",
                                 "caf%E9", "gpt", "ink", "ink.gguf", "linked/far", "xl/base"));
  for (const std::string& name : names) {
    const CatalogEntry entry = FindModel(files, name).value();
    EXPECT_EQ(entry.name, name);
    EXPECT_EQ(entry.files.DisplayName(), name);
    EXPECT_EQ(entry.is_default, name == "postcard");
    EXPECT_FALSE(entry.files.has_several_models());
  }
  EXPECT_EQ(Find("ink"), "ink.safetensors");
  EXPECT_EQ(Find("ink.gguf"), "ink.gguf");
  EXPECT_EQ(Find("caf%E9"), "caf\xE9.safetensors");
  EXPECT_EQ(FindModel(files, "ink.safetensors")->name, "ink");
  EXPECT_TRUE(FindModel(files, "")->is_default);
}

TEST_F(ModelCatalog, FindsNothingThatItDoesNotList) {
  for (const std::string& name : std::vector<std::string>{
           "../outside", "above/outside", scratch / "outside", "xl/../ink", "xl/loop/ink",
           "alias/base", "linked/again/far", ".cache/hidden", "xl/base/text_encoder",
           "xl/base/whole", "xl/base/", "xl", "vae", "ink.vae", "aria", "dangling", "self",
           std::string("ink.safetensors\0", 16), std::string(1 << 20, 'a')}) {
    const std::string error = Find(name);
    EXPECT_THAT(error, HasSubstr("INVALID_ARGUMENT")) << name.substr(0, 40);
    EXPECT_THAT(error, HasSubstr("there are: postcard, SD 1.5/"));
    EXPECT_LT(error.size(), 1000);
  }
}

TEST_F(ModelCatalog, SaysWhatToDoInstead) {
  EXPECT_THAT(Find("Ink"), HasSubstr("(did you mean ink?)"));
  EXPECT_THAT(Find("base"), HasSubstr("(did you mean xl/base?)"));
  for (const char* name : {"old", "old.ckpt"}) {
    EXPECT_THAT(Find(name), HasSubstr("old.ckpt is a pickle"));
    EXPECT_THAT(Find(name), HasSubstr("./run convert"));
  }
  Add("old.safetensors");
  EXPECT_EQ(Find("old"), "old.safetensors");
  for (int i = 0; i < 200; ++i) Add("many/" + std::to_string(i) + ".gguf");
  EXPECT_LT(Find("none").size(), 500);
}

TEST_F(ModelCatalog, FindsAKnownNameWithoutReadingItsFolder) {
  const int events = inotify_init1(IN_NONBLOCK);
  inotify_add_watch(events, root.c_str(), IN_ACCESS);
  std::array<char, 4096> buffer = {};
  for (const char* name : {"ink", "ink.gguf", "linked/far", "SD 1.5/Dream v2.1"})
    EXPECT_TRUE(FindModel(files, name).ok());
  EXPECT_EQ(read(events, buffer.data(), buffer.size()), -1);
  ListModelNames(files);
  EXPECT_GT(read(events, buffer.data(), buffer.size()), 0);
  close(events);
}

TEST_F(ModelCatalog, TheFlagsGoBeforeTheFolder) {
  files.other_models = {{"text", root / "gpt/"}, {"ink", kPostcard}};
  const std::vector<std::string> names = ListModelNames(files);
  EXPECT_THAT(names, ::testing::IsSupersetOf({"text", "ink", "ink.safetensors"}));
  EXPECT_THAT(names, ::testing::Not(::testing::Contains("gpt")));
  EXPECT_EQ(FindModel(files, "gpt")->name, "text");
  EXPECT_EQ(FindModel(files, "ink")->files.model, kPostcard);
  EXPECT_EQ(FindModel(files, "ink.safetensors")->name, "ink.safetensors");
}

TEST_F(ModelCatalog, OnlyTheDefaultHasTheConfigurationAndTheVae) {
  files.model_config = "config";
  files.vae = "vae";
  files.refiner = "refiner";
  EXPECT_EQ(FindModel(files, "")->files.vae, "vae");
  const ModelFiles other = FindModel(files, "xl/base")->files;
  EXPECT_EQ(other.model_config, "");
  EXPECT_EQ(other.vae, "");
  EXPECT_EQ(other.refiner, "refiner");
  EXPECT_EQ(FindModel(files, "ink")->files.vae, root / "ink.vae.safetensors");
}

TEST_F(ModelCatalog, TheStampFollowsTheFilesThatAreRead) {
  for (const auto& [name, file, counts] :
       {std::tuple("ink", "ink.safetensors", true),
        {"ink", "ink.yaml", true},
        {"ink", "ink.vae.safetensors", true},
        {"ink", "ink.preview.png", false},
        {"xl/base", "xl/base/text_encoder/model.safetensors", true}}) {
    const std::string before = FindModel(files, name)->stamp;
    Add(file, "other weights");
    EXPECT_EQ(FindModel(files, name)->stamp != before, counts) << file;
  }
}

}  // namespace
}  // namespace tessera::testing
