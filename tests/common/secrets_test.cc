#include "common/secrets.h"

#include <gmock/gmock.h>

#include "tests/support/files.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

absl::StatusOr<std::vector<std::string>> SecretsIn(const std::string& bytes) {
  const ScratchFolder scratch;
  WriteFile(scratch / "keys", bytes);
  return ReadSecrets(scratch / "keys");
}

TEST(Secrets, AreTheSameHoweverTheFileWasSaved) {
  for (const char* file :
       {"a#34567890123456\nb23456789012345=\n", "a#34567890123456\nb23456789012345=",
        "\uFEFFa#34567890123456\r\nb23456789012345=\r\n", "a#34567890123456\rb23456789012345=\r",
        "# Zoë's\n\n  a#34567890123456\t\nb23456789012345= \n\n"}) {
    EXPECT_THAT(SecretsIn(file).value(), ElementsAre("a#34567890123456", "b23456789012345="));
  }
}

TEST(Secrets, ThatMayNotBeWhatTheySeemAreRefusedUnquoted) {
  for (const auto& [file, message] :
       {std::pair<std::string, const char*>("\nhunter2hunter2hunter2 # Bob",
                                            "line 2: a secret stands alone"),
        {"\"hunter2hunter2hunter2\"", "line 1"},
        {"hunter2hunter2hunter2\u00A0", "line 1"},
        {std::string("\xFF\xFEh\0i\0", 6), "is not UTF-8"},
        {"api_key\nhunter2hunter2hunter2", "line 1"},
        {"hunter2hunter2,hunter2", "line 1"},
        {"# none\n", "holds no secret"}}) {
    const std::string error = SecretsIn(file).status().ToString();
    EXPECT_THAT(error, HasSubstr(message));
    EXPECT_THAT(error, Not(HasSubstr("hunter2")));
  }
  EXPECT_THAT(ReadSecrets("tests").status().ToString(), HasSubstr("tests: Is a directory"));
  EXPECT_THAT(ReadSecrets("none").status().ToString(), HasSubstr("none: No such file"));
}

TEST(Keyring, AdmitsOnlyAWholeSecret) {
  const Keyring keyring({"first", "second"});
  for (const char* header : {"Bearer first", "bearer  second"}) EXPECT_TRUE(keyring.Admits(header));
  for (const char* header :
       {"", "Bearer ", "first", "Bearer firs", "Bearer firstx", "Basic first"}) {
    EXPECT_FALSE(keyring.Admits(header)) << header;
  }
  EXPECT_FALSE(Keyring().Admits("Bearer "));
}

}  // namespace
}  // namespace tessera::testing
