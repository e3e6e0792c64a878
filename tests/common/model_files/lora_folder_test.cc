#include "common/model_files/lora_folder.h"

#include <gmock/gmock.h>

#include "tests/support/files.h"

namespace tessera::testing {
namespace {

class LoraFolder : public ::testing::Test {
 protected:
  LoraFolder() {
    for (const char* file :
         {"loras/ink.safetensors", "loras/styles/ink.safetensors", "loras/styles/Wash.safetensors",
          "loras/styles/old.safetensors", "loras/people/old.safetensors", "loras/notes.txt",
          "loras/people/ada/adapter_model.safetensors", "loras/.cache/hidden.safetensors",
          "outside.safetensors", "disk/far.safetensors"}) {
      std::filesystem::create_directories((scratch / file).parent_path());
      WriteFile(scratch / file, "weights");
    }
    std::filesystem::create_directory_symlink("../disk", root / "linked");
    std::filesystem::create_directory_symlink("styles", root / "alias");
    std::filesystem::create_directory_symlink("..", root / "styles/loop");
    std::filesystem::create_directory_symlink("..", root / "above");
    std::filesystem::create_symlink("../linked/far.safetensors", root / "people/far.safetensors");
    std::filesystem::create_symlink("nothing", root / "dangling.safetensors");
  }

  // The file below the root, or the error.
  std::string Find(const std::string& name) const {
    const absl::StatusOr<std::filesystem::path> file = FindLora(root, name);
    return file.ok() ? file->lexically_relative(root).string() : file.status().ToString();
  }

  ScratchFolder scratch;
  std::filesystem::path root = scratch / "loras";
};

TEST_F(LoraFolder, ListsEachFolderOnce) {
  EXPECT_THAT(ListLoras(root),
              ::testing::ElementsAre("ink", "linked/far", "people/ada", "people/far", "people/old",
                                     "styles/Wash", "styles/ink", "styles/old"));
  EXPECT_THAT(ListLoras(""), ::testing::IsEmpty());
}

TEST_F(LoraFolder, FindsAFileByEachOfItsNames) {
  for (const char* name : {"styles/Wash", "styles\\Wash", "styles/Wash.safetensors", "STYLES/wash",
                           "Wash", "wash.safetensors"}) {
    EXPECT_EQ(Find(name), "styles/Wash.safetensors") << name;
  }
  EXPECT_EQ(Find("ink"), "ink.safetensors");
  EXPECT_EQ(Find("ada"), "people/ada/adapter_model.safetensors");
  EXPECT_EQ(Find("alias/old"), "alias/old.safetensors");
  EXPECT_EQ(Find("far"), "linked/far.safetensors");
}

TEST_F(LoraFolder, SaysWhatElseToAskFor) {
  EXPECT_THAT(Find("old"), ::testing::EndsWith("give one of: people/old, styles/old"));
  EXPECT_THAT(Find("styles/wsah"), ::testing::HasSubstr("(did you mean styles/Wash?)"));
  EXPECT_THAT(Find("wsah"), ::testing::HasSubstr("(did you mean Wash?)"));
  EXPECT_THAT(Find("people/Wash"), ::testing::HasSubstr("none of that name"));
}

TEST_F(LoraFolder, NoNameLeadsOutOfIt) {
  for (const std::string& name : std::vector<std::string>{
           "", "../outside", "..\\outside", "styles/../../outside", scratch / "outside", "\\ink",
           "C:\\loras\\ink", ".cache/hidden", "styles//ink", "a\nb", std::string(513, 'a')}) {
    EXPECT_FALSE(IsLoraName(name)) << name;
    EXPECT_FALSE(FindLora(root, name).ok()) << name;
  }
}

}  // namespace
}  // namespace tessera::testing
