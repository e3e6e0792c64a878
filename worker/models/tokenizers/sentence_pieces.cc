#include "worker/models/tokenizers/sentence_pieces.h"

#include <dlfcn.h>

#include <stdexcept>

#include "worker/weights/model_error.h"

namespace tessera::models {
namespace {

// The module lies at the same place from the program in a build, an installation and a bundle.
auto* LoadPiecesParser() {
  const std::filesystem::path prefix =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  const std::filesystem::path file = prefix / "lib/tessera/sentencepiece.so";
  void* module = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  void* parser = module == nullptr ? nullptr : dlsym(module, "TesseraParseSentencePieces");
  if (parser == nullptr) {
    throw std::runtime_error(std::string("SentencePiece cannot be loaded: ") + dlerror());
  }
  return reinterpret_cast<decltype(&TesseraParseSentencePieces)>(parser);
}

// A file that is cut short between two pieces still parses, as a smaller model. The pieces and the
// trainer's settings are Protobuf fields 1 and 2, each with its size, and the normalizer follows.
bool ReachesNormalizer(std::string_view bytes) {
  size_t position = 0;
  while (position < bytes.size() && (bytes[position] == '\x0A' || bytes[position] == '\x12')) {
    size_t size = 0;
    ++position;
    for (int shift = 0; shift < 35 && position < bytes.size(); shift += 7) {
      const auto byte = static_cast<uint8_t>(bytes[position++]);
      size |= size_t{byte & 0x7FU} << shift;
      if (byte < 0x80) break;
    }
    position += size;
  }
  return position < bytes.size();
}

}  // namespace

std::unique_ptr<const SentencePieces> SentencePieces::Parse(const std::string& bytes,
                                                            const std::filesystem::path& file) {
  static auto* const parse = LoadPiecesParser();
  std::unique_ptr<const SentencePieces> model(parse(bytes.data(), bytes.size()));
  if (!model || !ReachesNormalizer(bytes)) {
    throw weights::ModelError(file, "is not a whole SentencePiece model: download it again");
  }
  return model;
}

}  // namespace tessera::models
