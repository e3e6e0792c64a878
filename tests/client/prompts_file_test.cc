#include "client/cli/prompts_file.h"

#include <string_view>

#include <gmock/gmock.h>

#include "tests/support/files.h"

namespace tessera::cli {
namespace {

using ::testing::HasSubstr;

absl::StatusOr<std::vector<Prompt>> PromptsIn(const std::string& bytes) {
  const testing::ScratchFolder scratch;
  testing::WriteFile(scratch / "prompts.txt", bytes);
  return ReadPrompts(scratch / "prompts.txt");
}

std::string PromptsErrorOf(const std::string& bytes) {
  return std::string(PromptsIn(bytes).status().message());
}

std::string Utf16Bytes(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

TEST(PromptsFile, ReadsWhatEditorsSave) {
  const std::vector<Prompt> expected = {{1, "café, at night"}, {3, "# 猫 🐈"}};
  const std::u16string_view wide = u"\uFEFFcafé, at night\r\n\r\n# 猫 🐈\r\n";
  for (const std::string& bytes : std::vector<std::string>{
           "café, at night\n\n# 猫 🐈", "\uFEFFcafé, at night\r\n\r\n# 猫 🐈\r\n\r\n",
           "café, at night\r\r# 猫 🐈\r", " café, at night \t\n\u00A0\n\uFEFF# 猫 🐈\u3000\n",
           "café, at night\u2028\n# 猫 🐈", Utf16Bytes(wide, false), Utf16Bytes(wide, true)}) {
    EXPECT_EQ(PromptsIn(bytes).value(), expected) << bytes;
  }
}

TEST(PromptsFile, NamesWhatIsNotPlainText) {
  EXPECT_THAT(PromptsErrorOf("{\\rtf1\\ansi sea}"), HasSubstr("prompts.txt: is an RTF document"));
  EXPECT_THAT(PromptsErrorOf("PK\3\4"), HasSubstr("is a zipped document"));
  EXPECT_THAT(PromptsErrorOf("sea\r\ncaf\xE9\r\n"), HasSubstr("line 2 is not UTF-8 text"));
  EXPECT_THAT(PromptsErrorOf(Utf16Bytes(u"sea", false)),
              HasSubstr("line 1 holds the control character U+0000"));
}

TEST(PromptsFile, RefusesAFileWithNothingToDo) {
  EXPECT_THAT(PromptsErrorOf(""), HasSubstr("is empty"));
  EXPECT_THAT(PromptsErrorOf("\uFEFF \r\n"), HasSubstr("holds no prompt"));
  EXPECT_EQ(ReadPrompts("tests").status().message(), "tests: Is a directory");
}

}  // namespace
}  // namespace tessera::cli
