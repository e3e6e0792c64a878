// The quantised formats of ggml, as GGUF files hold them.
#pragma once

#include "worker/weights/block_format.h"

namespace tessera::weights::ggml {

// 32 values with one scale. The _1 formats also have an offset.
extern const BlockFormat kQ4Type0;
extern const BlockFormat kQ4Type1;
extern const BlockFormat kQ5Type0;
extern const BlockFormat kQ5Type1;
extern const BlockFormat kQ8Type0;
// 256 values in groups, whose scales are themselves quantised.
extern const BlockFormat kQ4K;
extern const BlockFormat kQ5K;
extern const BlockFormat kQ6K;

}  // namespace tessera::weights::ggml
