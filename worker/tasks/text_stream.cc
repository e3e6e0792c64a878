#include "worker/tasks/text_stream.h"

#include <algorithm>
#include <cstdint>
#include <string_view>

#include <unicode/unistr.h>
#include <unicode/utf8.h>

namespace tessera::tasks {

std::string TextStream::Add(const std::string& bytes, bool is_last) {
  unfinished_ += bytes;
  auto whole = static_cast<int32_t>(unfinished_.size());
  if (!is_last)
    U8_TRUNCATE_IF_INCOMPLETE(reinterpret_cast<const uint8_t*>(unfinished_.data()), 0, whole);
  icu::UnicodeString::fromUTF8({unfinished_.data(), whole}).toUTF8String(held_);
  unfinished_.erase(0, whole);

  size_t settled = std::string::npos;
  for (const std::string& stop : stops_) settled = std::min(settled, held_.find(stop));
  is_stopped_ = settled != std::string::npos;
  if (!is_stopped_) {
    const auto is_begun = [&](const std::string& stop) {
      return stop.starts_with(std::string_view(held_).substr(settled));
    };
    settled = is_last ? held_.size() : 0;
    while (settled < held_.size() && std::ranges::none_of(stops_, is_begun)) ++settled;
  }
  std::string text = held_.substr(0, settled);
  held_.erase(0, settled);
  return text;
}

}  // namespace tessera::tasks
