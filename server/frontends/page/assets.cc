#include "server/frontends/page/assets.h"

#include <map>

namespace tessera::server {

const WebAsset* FindWebAsset(std::string_view path) {
  using namespace std::string_view_literals;
  static const std::map<std::string_view, WebAsset> kAssets = {
#include "web_assets.inc"
  };
  const auto found = kAssets.find(path == "/" ? "/index.html" : path);
  return found == kAssets.end() ? nullptr : &found->second;
}

}  // namespace tessera::server
