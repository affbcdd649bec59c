// What the system lets this process use.
#pragma once

#include <string>

#include "core/portable.hpp"

namespace fastlin::cpu {

// The tightest limits of the process's cgroup and those above it, in version 1 or 2. They are
// infinite where there is none. `root` is put before every path, so that tests can use a mock tree.
struct ContainerLimits {
  double cores, memory_bytes;
};
ContainerLimits container_limits(const std::string& root = "");

// The container's CPU quota, rounded up.
int quota_cores();
// The cores that the process may run on, within that quota.
int core_limit();
// Bytes of physical memory, within the container's limit.
Index memory_limit();

}  // namespace fastlin::cpu
