#include "server/frontends/grpc/wire_format.h"

#include <zlib.h>

#include <gmock/gmock.h>

#include "common/base/limits.h"
#include "tessera/v1/tessera.pb.h"

namespace tessera::server {
namespace {

std::string Deflated(const std::string& plain) {
  uLongf size = compressBound(plain.size());
  std::string packed(size, '\0');
  compress(reinterpret_cast<Bytef*>(packed.data()), &size,
           reinterpret_cast<const Bytef*>(plain.data()), plain.size());
  return packed.substr(0, size);
}

std::string Repeated(const std::string& piece, int times) {
  std::string text;
  for (int i = 0; i < times; ++i) text += piece;
  return text;
}

TEST(ParseRequest, TakesARequestPlainOrCompressedAndDropsUnknownFields) {
  v1::GenerateRequest sent;
  sent.set_prompt("grüne Hügel");
  sent.set_seed(~uint64_t{0});
  sent.set_guidance(2);
  sent.add_controls()->set_image(std::string(50'000, '\xFF'));
  sent.add_loras()->set_scale(1);
  const std::string bytes = sent.SerializeAsString() + "\xFA\x07\x03new" +
                            "\xF9\x07"
                            "8 bytes.";
  for (const std::string& message : {bytes, Deflated(bytes)}) {
    v1::GenerateRequest request;
    EXPECT_EQ(ParseRequest(message, std::ssize(bytes), request).value(), std::ssize(bytes));
    EXPECT_EQ(request.SerializeAsString(), sent.SerializeAsString());
  }
}

TEST(ParseRequest, RefusesBeforeItBuildsAnything) {
  const std::string empty_lora = {0x7A, 0};
  for (const auto& [bytes, message] : {
           std::pair<std::string, const char*>(Repeated(empty_lora, 1025),
                                               "loras: a request has at most 1024"),
           {Deflated(Repeated(empty_lora, 1025)), "at most 1024"},
           {Repeated("\xF8\x07\x01", 1025), "at most 1024"},
           {Repeated("\x7A\x64" + Repeated("\x18\x01", 50), 21), "at most 1024"},
           {Repeated("\x0B", 50) + Repeated("\x0C", 50), "not a GenerateRequest"},
           {"\x0A\x05"
            "cut",
            "not a GenerateRequest"},
           {"\x0A\xFF\xFF\xFF\xFF\x0F", "not a GenerateRequest"},
           {"\x7A\x03\x0A\x01\xFF", "name: must be in UTF-8"},
           {std::string(10'001, '\0'), "larger than max (10000"},
           {Deflated(std::string(1'000'000, '\0')), "larger than max (10000"},
           {Deflated(Repeated(empty_lora, 9)).substr(0, 9), "cut short"},
       }) {
    v1::GenerateRequest request;
    EXPECT_THAT(ParseRequest(bytes, 10'000, request).status().ToString(),
                ::testing::HasSubstr(message));
    EXPECT_EQ(request.ByteSizeLong(), 0U) << message;
  }
}

}  // namespace
}  // namespace tessera::server
