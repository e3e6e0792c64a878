#include "server/requests/embeddings.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include <absl/strings/ascii.h>

#include "common/base/files.h"
#include "common/prompt/embedding_names.h"
#include "common/prompt/webui_prompt.h"
#include "server/requests/checks.h"

namespace tessera::server {
namespace {

// 75 vectors for SDXL take 0.6 MiB in fp32.
constexpr size_t kMaxEmbeddingBytes = size_t{4} << 20;
constexpr size_t kMaxEmbeddings = 32;

struct EmbeddingEntry {
  std::string name;
  std::filesystem::path path;
  bool is_pickle = false;
};

// By their loose names. Of several with one name, safetensors goes first, then the nearest to the
// top, then the order of the alphabet.
std::map<std::string, EmbeddingEntry> EmbeddingsBelow(const std::filesystem::path& top) {
  namespace fs = std::filesystem;
  std::map<std::string, EmbeddingEntry> found;
  std::set<fs::path> visited;  // Links may lead in a circle.
  std::error_code none;
  for (std::deque<fs::path> folders = {top}; !folders.empty(); folders.pop_front()) {
    if (!visited.insert(fs::canonical(folders.front(), none)).second) continue;
    std::set<fs::directory_entry> entries;
    for (fs::directory_iterator entry(folders.front(), none), end; entry != end;
         entry.increment(none))
      entries.insert(*entry);
    for (const fs::directory_entry& entry : entries) {
      const std::string name(absl::StripAsciiWhitespace(entry.path().stem().string()));
      if (name.empty() || name[0] == '.') continue;
      if (entry.is_directory(none)) folders.push_back(entry.path());
      const std::string extension = absl::AsciiStrToLower(entry.path().extension().string());
      const bool is_pickle = extension == ".pt" || extension == ".bin";
      if ((!is_pickle && extension != ".safetensors") || !entry.is_regular_file(none) ||
          OneLine(name) != name)
        continue;
      EmbeddingEntry& known = found[LooseName(name)];
      if (known.name.empty() || (known.is_pickle && !is_pickle))
        known = {name, entry.path(), is_pickle};
    }
  }
  return found;
}

}  // namespace

std::vector<std::string> ListEmbeddings(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  for (const auto& [loose, entry] : EmbeddingsBelow(folder)) {
    if (!entry.is_pickle) names.push_back(entry.name);
  }
  std::ranges::sort(names);
  return names;
}

absl::Status AttachEmbeddings(const std::filesystem::path& folder, JobSpec& spec) {
  const std::map<std::string, EmbeddingEntry> entries = EmbeddingsBelow(folder);
  EmbeddingNames names;
  for (const auto& [loose, entry] : entries) names.Add(entry.name);

  std::set<std::string> named;
  std::vector<std::string> texts = {spec.generate().prompt()};
  if (spec.branches() > 1) texts.push_back(spec.generate().negative_prompt());
  for (const std::string& text : texts) {
    // A prompt that cannot be read is refused elsewhere.
    const WebuiPrompt prompt = WebuiPrompt::Parse(text).value_or(WebuiPrompt());
    for (const WebuiPrompt::Span& span : prompt.spans) {
      for (const EmbeddingNames::Piece& piece : names.Split(span.text)) named.insert(piece.name);
    }
  }
  named.erase("");
  if (named.size() > kMaxEmbeddings)
    return Invalid("the prompts name ", named.size(), " embeddings: at most ", kMaxEmbeddings);

  for (const std::string& name : named) {
    const EmbeddingEntry& entry = entries.at(LooseName(name));
    // The client is not told where the folder lies.
    const std::string shown = OneLine(entry.path.lexically_relative(folder).string());
    if (entry.is_pickle) {
      return Invalid("embedding ", shown,
                     " is a pickle, which could run code and is not read: on the server, run "
                     "`./run convert` on it or on the --embedding-dir");
    }
    absl::StatusOr<std::string> file = ReadBytes(entry.path, kMaxEmbeddingBytes);
    if (!file.ok()) {
      return Invalid("embedding ", shown, " cannot be read by the server, or is larger than ",
                     kMaxEmbeddingBytes >> 20, " MiB");
    }
    worker::v1::Embedding& embedding = *spec.add_embeddings();
    embedding.set_name(name);
    embedding.set_file(*std::move(file));
  }
  return absl::OkStatus();
}

}  // namespace tessera::server
