#include "client/readers.h"

namespace tessera {

absl::Status ImageReader::Take(const Response& response) {
  if (response.has_progress()) {
    if (response.progress().completed_steps() < completed_steps_) return absl::OkStatus();
    completed_steps_ = response.progress().completed_steps();
    if (callbacks_.on_progress) callbacks_.on_progress(response.progress());
  } else if (response.has_preview()) {
    if (callbacks_.on_preview && !delivered_.contains({response.preview().index(), 0})) {
      callbacks_.on_preview(response.preview());
    }
  } else if (response.has_image()) {
    image_ = response.image();
    file_.clear();
  } else if (response.has_chunk()) {
    file_ += response.chunk().data();
    if (file_.size() == image_.byte_count() &&
        delivered_.emplace(image_.index(), image_.frame()).second && callbacks_.on_image) {
      return callbacks_.on_image(image_, file_);
    }
  }
  return callbacks_.keep_going && !response.has_summary() ? callbacks_.keep_going()
                                                          : absl::OkStatus();
}

absl::Status PieceReader::Take(const Response& response) {
  if (!response.has_piece() && !response.has_summary()) return absl::OkStatus();
  if (position_ < delivered_.size()) {
    if (response.has_piece() && response.piece().token() == delivered_[position_++]) {
      return absl::OkStatus();
    }
    return absl::AbortedError(
        "the server was lost, and came back with another text for the same seed; ask again");
  }
  if (!response.has_piece()) return absl::OkStatus();
  delivered_.push_back(response.piece().token());
  ++position_;
  return callbacks_.on_piece ? callbacks_.on_piece(response.piece()) : absl::OkStatus();
}

}  // namespace tessera
