// In the place of library_conv.cc, in a build that does not find cuDNN's headers.
#include "worker/kernels/gpu/runtime.h"

namespace tessera::kernels::gpu {

bool LibraryConvolves(const Product& /*product*/) { return false; }
bool ConvolveInLibrary(const Product& /*product*/, int /*engine*/) { return false; }

}  // namespace tessera::kernels::gpu
