#include "server/frontends/openai/images_reply.h"

#include <map>
#include <utility>
#include <vector>

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <nlohmann/json.hpp>

#include "common/base/limits.h"
#include "common/media/image.h"

namespace tessera::server {
namespace {

using Json = nlohmann::json;

// What a reply and each event say of their images.
Json FileDescription(const std::string& mime_type, int64_t width, int64_t height) {
  return {{"background", "opaque"},
          {"output_format", mime_type.substr(mime_type.find('/') + 1)},
          {"size", absl::StrCat(width, "x", height)}};
}

class ImagesReply {
 public:
  ImagesReply(const ImagesOptions& options, int count) : options_(options), unsent_(count) {}

  std::string operator()(const v1::GenerateResponse& message) {
    if (message.has_image()) images_[message.image().index()].header = message.image();
    if (message.has_chunk()) images_[message.chunk().index()].file += message.chunk().data();
    if (!options_.is_stream) return message.has_summary() ? Whole(message.summary()) : "";

    // A comment, so that neither a proxy nor the client takes a long wait for a dead connection.
    if (message.has_progress()) return ":\n\n";
    if (message.has_preview()) return Partial(message.preview());
    if (message.has_summary()) return Completed(last_, message.summary());
    if (!message.has_chunk()) return "";
    last_ = message.chunk().index();
    const EncodedImage& image = images_[last_];
    // The last image waits for the summary, which follows at once and has the warnings.
    const bool is_due = image.file.size() == image.header.byte_count() && --unsent_ > 0;
    return is_due ? Completed(last_, {}) : "";
  }

 private:
  struct EncodedImage {
    v1::Image header;
    std::string file;
    int partial_images = 0;
  };

  void AddSummary(const v1::Summary& summary, Json& reply) const {
    reply["warnings"] = std::vector(summary.warnings().begin(), summary.warnings().end());
    reply["approximations"] = options_.approximations;
  }

  std::string Event(const char* kind, int index, const std::string& file, Json event) const {
    const std::string type =
        absl::StrCat(options_.is_edit ? "image_edit." : "image_generation.", kind);
    event["type"] = type;
    event["created_at"] = absl::ToUnixSeconds(absl::Now());
    event["quality"] = "auto";
    event["index"] = index;
    event["b64_json"] = absl::Base64Escape(file);
    return absl::StrCat("event: ", type, "\n", EventOf(event.dump()));
  }

  std::string Partial(const v1::Preview& preview) {
    int& sent = images_[preview.index()].partial_images;
    if (sent == options_.partial_images) return "";
    const auto raster = media::DecodeRgb(preview.data(), kMaxPixels);
    if (!raster.ok()) return "";
    Json event = FileDescription(preview.mime_type(), raster->extent.width, raster->extent.height);
    event["partial_image_index"] = sent++;
    return Event("partial_image", preview.index(), preview.data(), std::move(event));
  }

  std::string Completed(int index, const v1::Summary& summary) {
    const EncodedImage image = std::move(images_.extract(index).mapped());
    const v1::Image& header = image.header;
    Json event = FileDescription(header.mime_type(), header.width(), header.height());
    event["seed"] = header.seed();
    AddSummary(summary, event);
    // The event's type requires it, and nothing here is counted in tokens.
    event["usage"] = {{"input_tokens", 0},
                      {"input_tokens_details", {{"image_tokens", 0}, {"text_tokens", 0}}},
                      {"output_tokens", 0},
                      {"total_tokens", 0}};
    return Event("completed", index, image.file, std::move(event));
  }

  std::string Whole(const v1::Summary& summary) {
    const v1::Image& first = images_[0].header;
    Json reply = FileDescription(first.mime_type(), first.width(), first.height());
    reply["created"] = absl::ToUnixSeconds(absl::Now());
    AddSummary(summary, reply);
    for (const auto& [index, image] : std::exchange(images_, {})) {
      Json& entry = reply["data"][index] = {{"seed", image.header.seed()}};
      std::string text = absl::Base64Escape(image.file);
      if (options_.wants_urls) {
        entry["url"] = absl::StrCat("data:", image.header.mime_type(), ";base64,", text);
      } else {
        entry["b64_json"] = std::move(text);
      }
    }
    return reply.dump();
  }

  ImagesOptions options_;
  int unsent_;
  int last_ = 0;  // The index of the latest chunk.
  std::map<int, EncodedImage> images_;
};

}  // namespace

std::function<std::string(const v1::GenerateResponse&)> ImagesRenderer(const ImagesOptions& options,
                                                                       int count) {
  return ImagesReply(options, count);
}

}  // namespace tessera::server
