// Memory for large results. malloc gives such blocks straight back to the system, and to map and
// clear them again takes longer than a kernel does: in some virtual machines, ten times as long. So
// the last one to be freed is kept for the next, with its pages at the system's disposal.
#pragma once

#include <pybind11/pybind11.h>

#include <optional>

namespace fastlin::bindings {

// A capsule that owns uninitialised memory; nothing if the size is small, or cannot be had.
std::optional<pybind11::capsule> large_result(double size);

}  // namespace fastlin::bindings
