#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tessera::models {

// A SentencePiece model. Debian's library exports a Protobuf of its own, and crashes if it is
// linked beside the system's. So a module links it, which is loaded to prefer its own symbols.
class SentencePieces {
 public:
  // Throws ModelError, naming `file`, for a fault in the bytes, and std::runtime_error if the
  // module is missing.
  static std::unique_ptr<const SentencePieces> Parse(const std::string& bytes,
                                                     const std::filesystem::path& file);

  virtual ~SentencePieces() = default;

  // By the model's character map, with "▁" before each word.
  virtual std::string Normalize(std::string_view text) const = 0;
  // Each piece with its log probability, by id.
  virtual std::vector<std::pair<std::string, double>> Vocabulary() const = 0;
  virtual int64_t unknown_id() const = 0;
};

// All that the module exports. The caller owns the result, which is null if `bytes` are no model.
extern "C" SentencePieces* TesseraParseSentencePieces(const char* bytes, size_t size);

}  // namespace tessera::models
