// Files that change while, or after, they are read.
#include "worker/weights/input_file.h"

#include <fstream>

#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/scoped_variable.h"
#include "tests/support/tensors.h"
#include "worker/weights/input_file.h"
#include "worker/weights/safetensors_writer.h"
#include "worker/weights/stored_tensor.h"

namespace tessera::testing {
namespace {

namespace fs = std::filesystem;

using ::testing::HasSubstr;
using weights::InputFile;

// In place, and leaving its size and time as they were.
void FlipByteAt(const fs::path& file, int64_t offset) {
  const auto time = fs::last_write_time(file);
  const char byte = ReadFile(file).at(offset);
  std::fstream(file, std::ios::in | std::ios::out).seekp(offset).put(static_cast<char>(byte ^ 1));
  fs::last_write_time(file, time);
}

void FlipLastByte(const fs::path& file) {
  FlipByteAt(file, static_cast<int64_t>(fs::file_size(file)) - 1);
}

TEST(InputFile, TruncationIsAnErrorAndSparesWhatWasRead) {
  const ScratchFolder folder;
  const fs::path file = folder / "w.safetensors";
  const at::Tensor values = at::rand({1 << 20});
  weights::WriteSafetensors(file, {{"a", values}, {"b", values}}, {});
  const auto checkpoint = weights::Checkpoint::Of(weights::WeightFiles::Open(file));
  const at::Tensor read = checkpoint->Read("a", values.sizes(), at::kFloat, {});
  const std::string bytes = ReadFile(file);
  const std::string whole = weights::ReadWhole(file);

  fs::resize_file(file, 100);
  EXPECT_THAT(ModelErrorOf([&] { checkpoint->Read("b", values.sizes(), at::kFloat, {}); }),
              HasSubstr("w.safetensors: changed while it was being read"));
  EXPECT_TRUE(read.equal(values));
  EXPECT_TRUE(whole == bytes);
}

TEST(InputFile, GivesOneVersionOrAnError) {
  const ScratchFolder folder;
  const fs::path path = folder / "file";
  const std::string bytes(1000, 'a');
  WriteFile(path, bytes);
  const auto file = InputFile::Open(path);
  file->Read({0, 500});
  fs::last_write_time(path, {});
  WriteFile(path, bytes);
  EXPECT_EQ(file->Read({500, 100}), bytes.substr(500, 100));

  FlipByteAt(path, 499);
  EXPECT_THAT(ModelErrorOf([&] {
                file->Read({600, 400});
                file->Digest();
              }),
              HasSubstr("changed while"));
}

TEST(InputFile, OutlastsARenameAndConfirmsOnlyTheSameBytes) {
  const ScratchFolder folder;
  const auto replace = [&](const std::string& bytes) {
    WriteFile(folder / "draft", bytes);
    fs::rename(folder / "draft", folder / "file");
  };
  replace("old");
  const auto file = InputFile::Open(folder / "file");
  replace("old");
  EXPECT_NO_THROW(file->Confirm());
  replace("new");
  EXPECT_EQ(file->Read({0, 3}), "old");
  EXPECT_THAT(ModelErrorOf([&] { file->Confirm(); }), HasSubstr("changed while"));
}

TEST(InputFile, DigestFollowsEveryByteAndNotWhoReadsIt) {
  const ScratchFolder folder;
  const fs::path path = folder / "file";
  const at::Tensor noise = at::randint(256, {(5 << 20) + 7}, at::kByte);
  const std::string bytes(static_cast<const char*>(noise.const_data_ptr()), noise.nbytes());
  WriteFile(path, bytes);
  const auto unread = [&] {
    const auto file = InputFile::Open(path);
    file->Expect({0, bytes.size()});
    return file->Digest();
  };
  const auto shared = InputFile::Open(path, /*threads=*/3);
  EXPECT_TRUE(shared->Read({0, bytes.size()}) == bytes);
  const uint64_t digest = shared->Digest();
  EXPECT_EQ(unread(), digest);
  for (const int64_t offset : {int64_t{100}, int64_t{3} << 20, std::ssize(bytes) - 1}) {
    FlipByteAt(path, offset);
    EXPECT_NE(unread(), digest) << offset;
    FlipByteAt(path, offset);
  }
}

TEST(InputFile, ReadsAnyPartOfARangeUnderTheRangesDigest) {
  const ScratchFolder folder;
  const at::Tensor noise = at::randint(256, {3 << 20}, at::kByte);
  const std::string bytes(static_cast<const char*>(noise.const_data_ptr()), noise.nbytes());
  WriteFile(folder / "file", bytes);
  const weights::ByteRange range = {100, bytes.size() - 107};
  const auto whole = InputFile::Open(folder / "file");
  whole->Read(range);
  for (const weights::ByteRange part :
       {weights::ByteRange{5, 9}, {1 << 18, 1 << 18}, {1000, 5 << 19}, {range.size - 3, 3}}) {
    const auto file = InputFile::Open(folder / "file", /*threads=*/2);
    std::string read(part.size, '\0');
    file->ReadPart(range, part, read.data());
    EXPECT_TRUE(read == bytes.substr(range.first + part.first, part.size)) << part.first;
    EXPECT_EQ(file->Digest(), whole->Digest());
  }
}

TEST(FileLog, CoversEveryFileThatDecidesTheResult) {
  const ScratchFolder scratch;
  const ScopedVariable cache("HF_HUB_CACHE", scratch.path().string());
  const fs::path repository = scratch / "models--org--name";
  fs::create_directories(repository / "refs");
  fs::create_directories(repository / "snapshots");
  for (const char* commit : {"a", "b"})
    fs::rename(scratch.CopyPostcard(), repository / "snapshots" / commit);
  const fs::path model = repository / "snapshots/b";
  const fs::path vae = scratch / "vae.safetensors";
  fs::copy(model / "vae/diffusion_pytorch_model.safetensors", vae);
  const auto digests = [&] {
    weights::FileLog log;
    models::OpenDiffusionModel({.model = "org/name", .vae = vae});
    std::vector<uint64_t> all;
    for (const auto& file : log.files()) all.push_back(file->Digest());
    return all;
  };
  WriteFile(repository / "refs/main", "a");
  const std::vector<uint64_t> first = digests();
  WriteFile(repository / "refs/main", "b");
  WriteFile(model / "README.md", "Only this is new.");
  EXPECT_EQ(digests(), first);

  for (const fs::path& file : {vae, model / "text_encoder_2/model.safetensors"}) {
    FlipLastByte(file);
    EXPECT_NE(digests(), first) << file;
    FlipLastByte(file);
  }
  for (const char* name : {"scheduler/scheduler_config.json", "tokenizer/merges.txt"}) {
    const std::string text = ReadFile(model / name);
    WriteFile(model / name, text + "\n");
    EXPECT_NE(digests(), first) << name;
    WriteFile(model / name, text);
  }
  // A variant serves until the plain file appears.
  const fs::path plain = model / "unet/diffusion_pytorch_model.safetensors";
  const fs::path variant = model / "unet/diffusion_pytorch_model.fp16.safetensors";
  fs::rename(plain, variant);
  EXPECT_EQ(digests(), first);
  fs::copy(variant, plain);
  FlipLastByte(plain);
  EXPECT_NE(digests(), first);
}

}  // namespace
}  // namespace tessera::testing
