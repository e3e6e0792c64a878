#include "tests/support/files.h"

#include <cstdlib>
#include <fstream>
#include <iterator>

#include <absl/strings/str_replace.h>
#include <gtest/gtest.h>

#include "common/base/installation.h"

namespace tessera::testing {

namespace fs = std::filesystem;

ScratchFolder::ScratchFolder() {
  std::string name = fs::temp_directory_path() / "tessera-test-XXXXXX";
  EXPECT_NE(mkdtemp(name.data()), nullptr);
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path ScratchFolder::CopyPostcard() const {
  fs::copy(kPostcard, path_ / "model", fs::copy_options::recursive);
  return path_ / "model";
}

std::string ReadFile(const fs::path& file) {
  std::ifstream in(file, std::ios::binary);
  return {std::istreambuf_iterator<char>(in), {}};
}

void WriteFile(const fs::path& file, const std::string& bytes) {
  std::ofstream(file, std::ios::binary) << bytes;
}

void ReplaceInFile(const fs::path& file, const std::string& from, const std::string& to) {
  std::string text = ReadFile(file);
  EXPECT_GT(absl::StrReplaceAll({{from, to}}, &text), 0) << file << " has no " << from;
  WriteFile(file, text);
}

fs::path Program(const std::string& name) {
  return Installation::OfThisProgram().program_folder / name;
}

}  // namespace tessera::testing
