#pragma once

#include <map>
#include <string>
#include <vector>

namespace tessera {

// Finds the names of embeddings in a text, as a web UI does by CLIP's tokens: in any letter case,
// never in the middle of a run of letters, the leftmost first and the longest of those.
class EmbeddingNames {
 public:
  struct Piece {
    std::string text;
    std::string name;  // Of the embedding that follows the text, as it was added. May be empty.
  };

  // Of two that differ only in case, the first holds.
  void Add(const std::string& name);

  // Only the last piece has no name.
  std::vector<Piece> Split(const std::string& text) const;

 private:
  std::map<std::u16string, std::string, std::less<>> by_folded_;
};

}  // namespace tessera
