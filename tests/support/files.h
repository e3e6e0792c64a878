// Tests run from the repository's root.
#pragma once

#include <filesystem>
#include <string>

namespace tessera::testing {

inline const std::filesystem::path kPostcard = "models/postcard";
inline const std::filesystem::path kTestData = "tests/data";

// A new folder that is removed with this object.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

  // Copies the built-in model in, to be altered, and returns the copy.
  std::filesystem::path CopyPostcard() const;

 private:
  std::filesystem::path path_;
};

std::string ReadFile(const std::filesystem::path& file);
void WriteFile(const std::filesystem::path& file, const std::string& bytes);
// Fails the test if the file does not hold `from`.
void ReplaceInFile(const std::filesystem::path& file, const std::string& from,
                   const std::string& to);

// A program in the folder of the running test.
std::filesystem::path Program(const std::string& name);

}  // namespace tessera::testing
