#include "server/frontends/grpc/wire_format.h"

#include <zlib.h>

#include <array>
#include <string_view>
#include <utility>

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <unicode/ustring.h>

#include "common/base/limits.h"
#include "server/frontends/grpc/read_meter.h"
#include "server/requests/checks.h"

namespace tessera::server {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

// The low bits of a tag. Groups, which nest without a length, are not among them.
enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

absl::Status MalformedError(const Descriptor& type) {
  return Invalid("the message is not a ", type.name(), " in Protobuf's binary format");
}

// Stops once it is past `max_bytes`.
absl::StatusOr<std::string> Inflate(std::string packed, int64_t max_bytes) {
  constexpr int kEitherHeader = MAX_WBITS + 32;
  z_stream stream = {.next_in = reinterpret_cast<Bytef*>(packed.data()),
                     .avail_in = static_cast<uInt>(packed.size())};
  int result = inflateInit2(&stream, kEitherHeader);
  std::string plain;
  std::array<char, 16 << 10> piece;
  while (result == Z_OK && std::ssize(plain) <= max_bytes) {
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    result = inflate(&stream, Z_NO_FLUSH);
    plain.append(piece.data(), piece.size() - stream.avail_out);
  }
  inflateEnd(&stream);
  if (std::ssize(plain) > max_bytes) return MessageTooLargeError(max_bytes);
  if (result == Z_STREAM_END && stream.avail_in == 0) return plain;
  return Invalid("the compressed message is corrupt or cut short");
}

bool IsUtf8(std::string_view text) {
  UErrorCode error = U_ZERO_ERROR;
  u_strFromUTF8(nullptr, 0, nullptr, text.data(), static_cast<int32_t>(text.size()), &error);
  return error != U_INVALID_CHAR_FOUND;
}

absl::Status ScanFields(std::string_view bytes, const Descriptor& type, int64_t& fields) {
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()),
                                               static_cast<int>(bytes.size()));
  while (input.CurrentPosition() < std::ssize(bytes)) {
    const uint32_t tag = input.ReadTag();
    const uint32_t wire_type = tag & 7;
    uint64_t number = 0;
    int length = wire_type == kFixed64 ? 8 : 4;
    const bool is_whole = wire_type == kVarint
                              ? input.ReadVarint64(&number)
                              : (wire_type == kFixed64 || wire_type == kFixed32 ||
                                 (wire_type == kDelimited && input.ReadVarintSizeAsInt(&length))) &&
                                    input.Skip(length);
    if (tag == 0 || !is_whole) return MalformedError(type);
    const FieldDescriptor* field = type.FindFieldByNumber(static_cast<int>(tag >> 3));
    const bool has_content = field != nullptr && wire_type == kDelimited;
    fields += has_content && field->is_packable() ? length + 1 : 1;
    if (fields > kMaxRequestFields) {
      return Invalid(field != nullptr ? field->name() : type.name(), ": a request has at most ",
                     kMaxRequestFields, " fields and list elements in all");
    }
    if (!has_content) continue;
    const std::string_view content = bytes.substr(input.CurrentPosition() - length, length);
    // Protobuf would say this on stderr, and not to the caller.
    if (field->type() == FieldDescriptor::TYPE_STRING && !IsUtf8(content))
      return Invalid(field->name(), ": must be in UTF-8");
    if (field->type() != FieldDescriptor::TYPE_MESSAGE) continue;
    if (absl::Status status = ScanFields(content, *field->message_type(), fields); !status.ok())
      return status;
  }
  return absl::OkStatus();
}

}  // namespace

bool IsCompressed(const std::string& bytes) {
  return bytes.starts_with('\x1F') || bytes.starts_with('\x78');
}

absl::StatusOr<int64_t> ParseRequest(std::string bytes, int64_t max_bytes,
                                     google::protobuf::Message& message) {
  if (std::ssize(bytes) > max_bytes) return MessageTooLargeError(max_bytes);
  if (IsCompressed(bytes)) {
    absl::StatusOr<std::string> plain = Inflate(std::move(bytes), max_bytes);
    if (!plain.ok()) return plain.status();
    bytes = *std::move(plain);
  }
  int64_t fields = 0;
  const Descriptor& type = *message.GetDescriptor();
  if (absl::Status status = ScanFields(bytes, type, fields); !status.ok()) return status;
  if (!message.ParseFromString(bytes)) return MalformedError(type);
  message.DiscardUnknownFields();
  return std::ssize(bytes);
}

}  // namespace tessera::server
