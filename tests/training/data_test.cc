#include <map>

#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "worker/training/data/aspect_buckets.h"
#include "worker/training/data/image_folder.h"
#include "worker/training/data/order.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;

class ImageFolderTest : public ::testing::Test {
 protected:
  void Put(const std::string& name, const std::string& bytes) {
    std::filesystem::create_directories((folder_ / name).parent_path());
    WriteFile(folder_ / name, bytes);
  }
  void PutImage(const std::string& name) { Put(name, ReadFile(kTestData / "strip.png")); }

  // By file name.
  std::map<std::string, std::string> Captions(const std::optional<std::string>& fallback = {}) {
    read_ = training::ReadImageFolder(folder_.path(), fallback);
    std::map<std::string, std::string> captions;
    for (const auto& image : read_.images) captions[image.file.filename()] = image.caption;
    return captions;
  }

  ScratchFolder folder_;
  training::ImageFolder read_;
};

TEST_F(ImageFolderTest, ReadsCaptionFilesAsPeopleSaveThem) {
  for (const char* name : {"a.png", "B.PNG", "my trip/é.1.JPG", "d.webp", "e.png"}) PutImage(name);
  Put("a.txt", "\xEF\xBB\xBFred hills\r\n\r\n at noon \r\n");
  Put("B.TXT", std::string("\xFF\xFEs\0\xE9\0a\0\r\0\n\0", 12));
  Put("my trip/é.1.txt", "dunes");
  Put("d.webp.txt", "sea\n");
  Put("e.txt", "");
  for (const char* stray : {"._a.png", ".cache/x.png", "Thumbs.db", "notes.txt", "a.HEIC"}) {
    Put(stray, "\1");
  }
  std::filesystem::create_directory_symlink(folder_.path(), folder_ / "my trip/loop");
  EXPECT_THAT(Captions(),
              ElementsAre(Pair("B.PNG", "séa"), Pair("a.png", "red hills at noon"),
                          Pair("d.webp", "sea"), Pair("e.png", ""), Pair("é.1.JPG", "dunes")));
  EXPECT_THAT(read_.faults, IsEmpty());
  EXPECT_THAT(read_.warnings, ElementsAre(HasSubstr("e.png has an empty caption")));
}

TEST_F(ImageFolderTest, ReadsMetadataAsPeopleSaveIt) {
  for (const char* name : {"train/a.png", "train/more/b.png", "train/c", "d.png"}) PutImage(name);
  Put("train/Metadata.JSONL",
      "\xEF\xBB\xBF"
      R"({"file_name": "./a.png", "text": "red \"hills\"", "id": 1})"
      "\r\n\r\n  \r\n"
      R"({"caption": "s\u00e9a", "file_name": "more\\b.png"})"
      "\r\n"
      R"({"file_name": "c", "prompt": "dunes"})");
  EXPECT_THAT(Captions("a postcard"),
              ElementsAre(Pair("a.png", "red \"hills\""), Pair("b.png", "séa"), Pair("c", "dunes"),
                          Pair("d.png", "a postcard")));
  EXPECT_THAT(read_.faults, IsEmpty());
}

TEST_F(ImageFolderTest, MatchesNamesWhateverTheirCaseOrAccentsForm) {
  for (const char* name : {"IMG_1.JPG", "cafe\u0301.png", "the\u0301.png", "a.png", "A.png"})
    PutImage(name);
  Put("img_1.txt", "hills");
  Put("caf\u00E9.txt", "sea");
  Put("metadata.jsonl", R"({"file_name": "th\u00e9.png", "text": "dunes"})");
  Put("a.txt", "small");
  Put("b.txt", "astray");
  EXPECT_THAT(Captions("other"), ElementsAre(Pair("A.png", "other"), Pair("IMG_1.JPG", "hills"),
                                             Pair("a.png", "small"), Pair("cafe\u0301.png", "sea"),
                                             Pair("the\u0301.png", "dunes")));
  EXPECT_THAT(read_.faults, ElementsAre(HasSubstr("b.txt is not read")));
}

TEST_F(ImageFolderTest, LeavesOutNoImageAndNoTableOfCaptions) {
  PutImage("a.1.png");
  Put("a.heic", "\1");
  Put("metadata.csv", "file_name,text\na.1.png,sea\n");
  Captions("other");
  EXPECT_THAT(read_.faults, ElementsAre(HasSubstr("a.heic: this kind of image cannot be read"),
                                        HasSubstr("metadata.csv is not read")));
}

TEST_F(ImageFolderTest, NamesEveryBadFile) {
  for (const char* name : {"a.png", "b.png", "c.png"}) PutImage(name);
  Put("b.txt", "caf\xE9");
  Put("c.txt", "hills");
  Put("metadata.jsonl", R"({"file_name": "c.png", "text": "sea"})");
  const std::string whole = ReadFile(kTestData / "strip.png");
  Put("cut.png", whole.substr(0, whole.size() / 2));
  Put("empty.jpg", "");
  std::filesystem::create_symlink("gone.png", folder_ / "link.png");
  Captions();
  EXPECT_THAT(
      read_.faults,
      ElementsAre(HasSubstr("a.png: has no caption"), HasSubstr("b.txt: line 1 is not UTF-8"),
                  HasSubstr("c.txt: c.png has another caption"), HasSubstr("cut.png: "),
                  HasSubstr("empty.jpg: "), HasSubstr("link.png: ")));
}

TEST_F(ImageFolderTest, NamesEveryBadLineOfMetadata) {
  PutImage("a.png");
  Put("metadata.jsonl", R"({"file_name": "a.png", "text": "sea"
[1]
{"file_name": "a.png", "text": null}
{"file_name": "../b.png", "text": "sea"})");
  Captions();
  EXPECT_THAT(read_.faults,
              ElementsAre(HasSubstr("line 1: must be"), HasSubstr("line 2: must be"),
                          HasSubstr("line 3: must be"), HasSubstr("line 4: there is no ../b.png")));
}

TEST(AspectBuckets, ImagesGoToTheNearestShape) {
  const std::vector<Extent> buckets = training::DefaultBuckets(1024, 8);
  const auto bucket_of = [&](Extent image) {
    return buckets[training::NearestBucket(buckets, image)];
  };
  EXPECT_EQ(bucket_of({576, 1080}), Extent(576, 1080));
  EXPECT_EQ(bucket_of({4032, 3024}), Extent(1152, 896));
  EXPECT_EQ(bucket_of({10, 11}), Extent(1024, 1024));
  EXPECT_EQ(bucket_of({1, 5000}), Extent(640, 1536));
  EXPECT_THAT(training::DefaultBuckets(512, 8), ::testing::Contains(Extent(288, 544)));
  EXPECT_EQ(training::NearestBucket({{256, 256}, {512, 512}}, {600, 600}), 1);
}

TEST(AspectBuckets, TheMiddleIsKept) {
  EXPECT_EQ(training::FitToBucket({{2, 4}, 1, "abcdefgh"}, {2, 2}).pixels, "bcfg");
  EXPECT_EQ(training::FitToBucket({{4, 2}, 1, "abcdefgh"}, {2, 2}).pixels, "cdef");
  EXPECT_EQ(training::FitToBucket({{1, 3}, 1, "abc"}, {4, 1}).pixels, "bbbb");
}

TEST(Order, ABatchHasOneBucketAndAllExamplesAreSeenEquallyOften) {
  const std::vector<int> buckets = {0, 5, 0, 0, 2, 2, 0, 0};
  training::Order order(buckets, /*batch=*/3, /*seed=*/1);
  std::vector<int> seen(buckets.size());
  for (size_t step = 0; step < 2 * buckets.size(); ++step) {
    const std::vector<int64_t> batch = order.NextBatch();
    for (const int64_t example : batch) {
      EXPECT_EQ(buckets[example], buckets[batch[0]]);
      ++seen[example];
    }
  }
  EXPECT_THAT(seen, ::testing::Each(6));
  const std::vector<int> one(100);
  EXPECT_NE(training::Order(one, 9, 1).NextBatch(), training::Order(one, 9, 2).NextBatch());
}

}  // namespace
}  // namespace tessera::testing
