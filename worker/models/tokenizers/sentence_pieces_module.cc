// The only code that sees the SentencePiece library. It must include neither Abseil nor Protobuf,
// and never log: where a program has its own copy of std::cerr, the one seen here is not set up.
#include <sentencepiece_processor.h>

#include <stdexcept>

#include "worker/models/tokenizers/sentence_pieces.h"

namespace tessera::models {
namespace {

class LibraryPieces final : public SentencePieces {
 public:
  bool Load(std::string_view bytes) { return processor_.LoadFromSerializedProto(bytes).ok(); }

  // This release has no call that only normalizes, but its pieces cover the normalized text.
  std::string Normalize(std::string_view text) const override {
    std::vector<std::string> pieces;
    const sentencepiece::util::Status status = processor_.Encode(text, &pieces);
    if (!status.ok()) throw std::runtime_error("SentencePiece: " + status.ToString());
    std::string normalized;
    for (const std::string& piece : pieces) normalized += piece;
    return normalized;
  }
  std::vector<std::pair<std::string, double>> Vocabulary() const override {
    std::vector<std::pair<std::string, double>> pieces;
    pieces.reserve(processor_.GetPieceSize());
    for (int id = 0; id < processor_.GetPieceSize(); ++id)
      pieces.emplace_back(processor_.IdToPiece(id), processor_.GetScore(id));
    return pieces;
  }
  int64_t unknown_id() const override { return processor_.unk_id(); }

 private:
  sentencepiece::SentencePieceProcessor processor_;
};

}  // namespace

SentencePieces* TesseraParseSentencePieces(const char* bytes, size_t size) {
  auto model = std::make_unique<LibraryPieces>();
  return model->Load({bytes, size}) ? model.release() : nullptr;
}

}  // namespace tessera::models
