// From the decoder's output to files.
#pragma once

#include <functional>

#include "common/media/image.h"
#include "worker/engine/device.h"

namespace tessera::engine {

// Some of a job's frames, or its image, on their way to CPU memory.
struct Frames {
  // Queues the copy of `decoded`: [frames, height, width, 3], from -1 to 1.
  void Download(const at::Tensor& decoded, Device& device);
  // On any thread. Waits for the copy, and gives `take` each frame's file or else one error.
  void Encode(const std::function<void(EncodedImage)>& take) const;

  JobId job = 0;
  int preview_steps = 0;  // 0 for the result.
  media::Encoding encoding;
  MarkerPtr start;                                     // Of the job's decoding.
  int first = 0;                                       // The number of the first frame.
  std::shared_ptr<const worker::v1::Overlay> overlay;  // May be null.

  // Set by Download.
  at::Tensor rgb;
  at::Tensor finite;  // A bool: false if the model overflowed and `rgb` means nothing.
  MarkerPtr end;
};

}  // namespace tessera::engine
