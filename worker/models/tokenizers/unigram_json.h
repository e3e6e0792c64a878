#pragma once

#include <string>

#include "worker/weights/config.h"

namespace tessera::models {

// The bytes of the SentencePiece model that a tokenizer.json with a Unigram model was converted
// from, which is all that transformers 5 saves. T5's extra ids are left out, as they are there.
// Refuses any other kind of tokenizer.
std::string SentencePieceModelOf(const weights::Config& tokenizer_json);

}  // namespace tessera::models
