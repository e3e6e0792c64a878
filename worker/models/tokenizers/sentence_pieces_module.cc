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

  std::vector<std::string> Split(std::string_view text) const override {
    std::vector<std::string> pieces;
    const sentencepiece::util::Status status = processor_.Encode(text, &pieces);
    if (!status.ok()) throw std::runtime_error("SentencePiece: " + status.ToString());
    return pieces;
  }
  int64_t IdOf(std::string_view piece) const override { return processor_.PieceToId(piece); }
  int64_t size() const override { return processor_.GetPieceSize(); }

 private:
  sentencepiece::SentencePieceProcessor processor_;
};

}  // namespace

SentencePieces* TesseraParseSentencePieces(const char* bytes, size_t size) {
  auto model = std::make_unique<LibraryPieces>();
  return model->Load({bytes, size}) ? model.release() : nullptr;
}

}  // namespace tessera::models
