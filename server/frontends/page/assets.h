// The web page's files, which are built into the server.
#pragma once

#include <string_view>

namespace tessera::server {

struct WebAsset {
  std::string_view content_type;
  std::string_view body;
};

// The file of server/web/page/ at a URL's path, such as "/main.js", or null. "/" is the page.
const WebAsset* FindWebAsset(std::string_view path);

}  // namespace tessera::server
