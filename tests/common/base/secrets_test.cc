#include "common/base/secrets.h"

#include <gmock/gmock.h>

#include "tests/support/files.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

absl::StatusOr<std::vector<Secret>> SecretsIn(const std::string& bytes) {
  const ScratchFolder scratch;
  WriteFile(scratch / "keys", bytes);
  return ReadSecrets(scratch / "keys");
}

TEST(Secrets, AreTheSameHoweverTheFileWasSaved) {
  for (const char* file :
       {"a#34567890123456\nb23456789012345=\n", "a#34567890123456\nb23456789012345=",
        "\uFEFFa#34567890123456\r\nb23456789012345=\r\n", "a#34567890123456\rb23456789012345=\r",
        "# Zoë's\n\n  a#34567890123456\t\nb23456789012345= \n\n"}) {
    EXPECT_THAT(SecretsIn(file).value(),
                ElementsAre(Secret{"", "a#34567890123456"}, Secret{"", "b23456789012345="}));
  }
}

TEST(Secrets, MayHaveANameBeforeThem) {
  EXPECT_THAT(
      SecretsIn("web-1.eu_x  a234567890123456\r\nbob\tb234567890123456\nbob:c34567890123456")
          .value(),
      ElementsAre(Secret{"web-1.eu_x", "a234567890123456"}, Secret{"bob", "b234567890123456"},
                  Secret{"", "bob:c34567890123456"}));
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
        {"hunter2hunter2hunter2 bob", "line 1"},
        {"hunter2hunter2hunter2 hunter2hunter2hunter3", "line 1"},
        {"bob: hunter2hunter2hunter2", "a name is up to 15 ASCII letters"},
        {"bob #hunter2hunter2hunter2", "line 1"},
        {"bob hunter2hunter2hunter2\neve hunter2hunter2hunter2", "line 2: an earlier line"},
        {"# none\n", "holds no secret"}}) {
    const std::string error = SecretsIn(file).status().ToString();
    EXPECT_THAT(error, HasSubstr(message));
    EXPECT_THAT(error, Not(HasSubstr("hunter2")));
  }
  EXPECT_THAT(ReadSecrets("tests").status().ToString(), HasSubstr("tests: Is a directory"));
  EXPECT_THAT(ReadSecrets("none").status().ToString(), HasSubstr("none: No such file"));
}

TEST(Keyring, AdmitsOnlyAWholeSecret) {
  const Keyring keyring({Secret{"a", "first"}, Secret{"b", "second"}});
  EXPECT_EQ(keyring.NameOf("Bearer first"), "a");
  EXPECT_EQ(keyring.NameOf("bearer  second"), "b");
  for (const char* header : {"", "Bearer ", "first", "Bearer firs", "Bearer firstx", "Basic first",
                             "Bearer a", "Bearer a first"}) {
    EXPECT_EQ(keyring.NameOf(header), std::nullopt) << header;
  }
  EXPECT_EQ(Keyring().NameOf("Bearer "), std::nullopt);
}

TEST(Keyring, TellsCallersApartByName) {
  // hashlib.pbkdf2_hmac("sha256", b"first", b"tessera key name", 4096, 4)
  const Keyring unnamed({Secret{"", "second"}, Secret{"", "first"}});
  EXPECT_EQ(unnamed.NameOf("Bearer first"), "key-445d3cf0");
  EXPECT_TRUE(unnamed.has_several_names());
  EXPECT_FALSE(Keyring({Secret{"a", "old"}, Secret{"a", "new"}}).has_several_names());
  EXPECT_FALSE(Keyring().has_several_names());
}

}  // namespace
}  // namespace tessera::testing
