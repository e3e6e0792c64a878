// Any bytes give well-formed tokens. Runs from the repository's root.
#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tests/fuzz/require.h"
#include "tests/support/files.h"
#include "worker/models/tokenizers/byte_pairs.h"
#include "worker/models/tokenizers/clip_tokenizer.h"
#include "worker/models/tokenizers/gpt2_tokenizer.h"
#include "worker/weights/config.h"

namespace tessera::testing {
namespace {

using models::ClipTokenizer;

const std::string kWordEnd = "</w>";

class Invariants {
 public:
  Invariants() {
    const auto vocabulary = weights::Config::Read(kPostcard / "tokenizer/vocab.json");
    for (const std::string& token : vocabulary.Keys()) {
      token_of_[vocabulary.Get<int64_t>(token)] = token;
    }
    for (int byte = 0; byte < 256; ++byte) {
      const std::string word = Spell(std::string(1, static_cast<char>(byte)));
      symbol_of_[byte] = word.substr(0, word.size() - kWordEnd.size());
    }
  }

  void Check(const std::string& text) const {
    const ClipTokenizer::Tokens first = Encode(first_, text, /*pad_id=*/end_id_);
    const ClipTokenizer::Tokens second = Encode(second_, text, byte_pairs_.IdOf("!"));
    // The two differ in their padding token alone.
    if (text.find('!') == std::string::npos) {
      REQUIRE(first.cut == second.cut && EndOf(first) == EndOf(second));
      REQUIRE(std::equal(first.ids.begin(), first.ids.begin() + EndOf(first), second.ids.begin()));
    }
    const ClipTokenizer::Tokens spaced = first_.Encode(" " + text + "\n");
    REQUIRE(spaced.ids == first.ids && spaced.cut == first.cut);

    // Merging loses, repeats and moves no byte.
    if (text.empty()) return;
    std::string unmerged;
    for (const char byte : text) unmerged += symbol_of_[static_cast<uint8_t>(byte)];
    REQUIRE(Spell(text) == unmerged + kWordEnd);
  }

 private:
  int64_t EndOf(const ClipTokenizer::Tokens& tokens) const {
    return std::find(tokens.ids.begin(), tokens.ids.end(), end_id_) - tokens.ids.begin();
  }

  ClipTokenizer::Tokens Encode(const ClipTokenizer& tokenizer, const std::string& text,
                               int64_t pad_id) const {
    ClipTokenizer::Tokens tokens = tokenizer.Encode(text);
    const std::vector<int64_t>& ids = tokens.ids;
    REQUIRE(std::ssize(ids) == tokenizer.length());
    for (const int64_t id : ids) REQUIRE(id >= 0 && id <= tokenizer.largest_id());
    REQUIRE(ids.front() == start_id_);
    REQUIRE(EndOf(tokens) > 0 && EndOf(tokens) < tokenizer.length());
    const auto padding = std::find(ids.rbegin(), ids.rend(), end_id_).base();
    REQUIRE(std::count(padding, ids.end(), pad_id) == ids.end() - padding);
    REQUIRE(tokens.cut == 0 || (tokens.cut > 0 && ids.back() == end_id_));
    // Normalizing a character, or replacing a bad byte, at most triples its size.
    REQUIRE(EndOf(tokens) - 1 + tokens.cut <= 3 * std::ssize(text));
    return tokens;
  }

  // The tokens of `word`, joined.
  std::string Spell(const std::string& word) const {
    std::vector<int64_t> ids;
    byte_pairs_.Encode(word, ids);
    std::string spelling;
    for (const int64_t id : ids) spelling += token_of_.at(id);
    return spelling;
  }

  const ClipTokenizer first_{kPostcard / "tokenizer"};
  const ClipTokenizer second_{kPostcard / "tokenizer_2"};
  const models::BytePairs byte_pairs_{kPostcard / "tokenizer", kWordEnd};
  const int64_t start_id_ = byte_pairs_.IdOf("<|startoftext|>");
  const int64_t end_id_ = byte_pairs_.IdOf("<|endoftext|>");
  std::map<int64_t, std::string> token_of_;
  std::array<std::string, 256> symbol_of_;
};

void CheckGpt2(const std::string& text) {
  static const models::Gpt2Tokenizer tokenizer(kTestData / "text/gpt2");
  std::string bytes;
  for (const int64_t id : tokenizer.Encode(text)) {
    REQUIRE(id <= tokenizer.largest_id() && !tokenizer.BytesOf(id).empty());
    bytes += tokenizer.BytesOf(id);
  }
  // Nothing is lost but the white space that these two tokens take.
  const auto has = [&](const char* token) { return text.find(token) != std::string::npos; };
  REQUIRE(bytes == text || has("<left>") || has("<right>"));
}

}  // namespace
}  // namespace tessera::testing

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const tessera::testing::Invariants invariants;
  const std::string text(reinterpret_cast<const char*>(data), size);
  invariants.Check(text);
  tessera::testing::CheckGpt2(text);
  return 0;
}
