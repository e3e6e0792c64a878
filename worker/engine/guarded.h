#pragma once

#include <functional>
#include <new>

#include <absl/status/status.h>
#include <c10/core/InferenceMode.h>

namespace tessera::engine {

// Runs tensor code, and turns what it throws into a status.
inline absl::Status Guarded(const std::function<void()>& work) {
  try {
    const c10::InferenceMode no_autograd;
    work();
    return absl::OkStatus();
  } catch (const c10::OutOfMemoryError& error) {
    return absl::ResourceExhaustedError(error.what_without_backtrace());
  } catch (const c10::Error& error) {
    return absl::InternalError(error.what_without_backtrace());
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace tessera::engine
