#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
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

  // Normalizes `text` and cuts it. A run of unknown characters is one piece.
  virtual std::vector<std::string> Split(std::string_view text) const = 0;
  // The id of the unknown piece if the model lacks this one.
  virtual int64_t IdOf(std::string_view piece) const = 0;
  virtual int64_t size() const = 0;
};

// All that the module exports. The caller owns the result, which is null if `bytes` are no model.
extern "C" SentencePieces* TesseraParseSentencePieces(const char* bytes, size_t size);

}  // namespace tessera::models
