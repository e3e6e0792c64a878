#include "server/frontends/webui/generation_reply.h"

#include <algorithm>
#include <utility>
#include <vector>

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include "common/base/text.h"
#include "common/media/metadata.h"
#include "common/net/server/http_errors.h"

namespace tessera::server {
namespace {

nlohmann::json IdleProgress() {
  const nlohmann::json state = {
      {"skipped", false}, {"interrupted", false}, {"stopping_generation", false},
      {"job", ""},        {"job_count", 0},       {"job_timestamp", "0"},
      {"job_no", 0},      {"sampling_step", 0},   {"sampling_steps", 0}};
  return {{"progress", 0.0},
          {"eta_relative", 0.0},
          {"state", state},
          {"current_image", nullptr},
          {"textinfo", nullptr}};
}

std::string JobTimestamp(absl::Time time) {
  return absl::FormatTime("%Y%m%d%H%M%S", time, absl::UTCTimeZone());
}

}  // namespace

WholeReply WebUiError(const absl::Status& error) {
  HttpHead head = ErrorHead(error);
  std::string message = AsUtf8(std::string(error.message()));
  if (absl::IsUnauthenticated(error)) {
    // Some libraries send a password only once they are asked. The page calls none of these routes.
    head.headers["WWW-Authenticate"] = "Basic realm=\"Tessera\"";
    message += "; here a key may also be the password, with any user name";
  }
  const nlohmann::json body = {
      {"error", "HTTPException"}, {"detail", message}, {"body", ""}, {"errors", message}};
  return {std::move(head), body.dump()};
}

std::string IdleProgressJson() { return IdleProgress().dump(); }

void WebUiGeneration::set_extras(WebUiExtras extras) {
  const std::lock_guard lock(mutex_);
  extras_ = std::move(extras);
}

void WebUiGeneration::Record(const v1::GenerateResponse& message) {
  const std::lock_guard lock(mutex_);
  if (message.has_progress()) {
    if (progress_.completed_steps() == 0)
      start_ = absl::Now() - absl::Seconds(message.progress().step_seconds());
    progress_ = message.progress();
  }
  if (message.has_preview()) preview_ = message.preview().data();
  if (message.has_image()) images_[message.image().index()].header = message.image();
  if (message.has_chunk()) images_[message.chunk().index()].file += message.chunk().data();
  if (message.has_summary()) summary_ = message.summary();
}

void WebUiGeneration::MarkInterrupted() {
  const std::lock_guard lock(mutex_);
  is_interrupted_ = true;
}

std::string WebUiGeneration::ProgressJson(int calls, bool with_preview) const {
  const std::lock_guard lock(mutex_);
  const double done =
      static_cast<double>(progress_.completed_steps()) / std::max(1, progress_.total_steps());
  nlohmann::json reply = IdleProgress();
  reply["progress"] = std::clamp(done, 0.01, 1.0);  // Clients take 0 for the end.
  if (done > 0)
    reply["eta_relative"] = absl::ToDoubleSeconds(absl::Now() - start_) * (1 / done - 1);
  reply["state"].update({{"job", "generation"},
                         {"job_count", calls},
                         {"job_timestamp", JobTimestamp(arrival_)},
                         {"sampling_step", progress_.completed_steps()},
                         {"sampling_steps", progress_.total_steps()}});
  if (progress_.queue_position() > 0)
    reply["textinfo"] = absl::StrCat("In queue: ", progress_.queue_position());
  if (with_preview && !preview_.empty()) reply["current_image"] = absl::Base64Escape(preview_);
  return reply.dump();
}

WholeReply WebUiGeneration::Conclude(const absl::Status& outcome) {
  std::unique_lock lock(mutex_);
  if (!outcome.ok() && !(is_interrupted_ && absl::IsCancelled(outcome)))
    return WebUiError(InWebUiTerms(outcome));
  WebUiExtras extras = std::move(extras_);
  const std::map<int, ArrivingImage> images = std::move(images_);
  const v1::Summary summary = summary_;
  lock.unlock();

  nlohmann::json files = nlohmann::json::array();
  nlohmann::json& info = extras.info;
  std::vector<uint64_t> seeds;
  std::vector<std::string> recipes;
  for (const auto& [index, image] : images) {
    if (image.file.size() != image.header.byte_count()) continue;
    if (extras.sends_images) files.push_back(absl::Base64Escape(image.file));
    seeds.push_back(image.header.seed());
    recipes.push_back(media::ReadSettings(image.file).value_or(""));
    info.update(
        {{"seed", seeds[0]}, {"width", image.header.width()}, {"height", image.header.height()}});
  }
  extras.warnings.insert(extras.warnings.end(), summary.warnings().begin(),
                         summary.warnings().end());
  if (!outcome.ok()) extras.warnings.emplace_back("interrupted: unfinished images are left out");
  const auto& approximations = summary.settings().approximations();
  info["all_prompts"] = std::vector(seeds.size(), info.value("prompt", ""));
  info["all_negative_prompts"] = std::vector(seeds.size(), info.value("negative_prompt", ""));
  info["all_seeds"] = seeds;
  info["all_subseeds"] = std::vector(seeds.size(), -1);
  info["infotexts"] = recipes;
  info["job_timestamp"] = JobTimestamp(arrival_);
  info["warnings"] = extras.warnings;
  info["approximations"] = std::vector(approximations.begin(), approximations.end());
  nlohmann::json reply = {{"parameters", std::move(extras.parameters)}, {"info", info.dump()}};
  reply["images"] = std::move(files);
  return {JsonHead(), reply.dump()};
}

}  // namespace tessera::server
