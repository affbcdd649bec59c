#pragma once

#include "engine/workspace.hpp"

namespace fastlin {

// A descent on the host in which no worker writes to weights that another reads: each trains a
// Shard.
void descend_in_shards(Device& host, const Pass& pass, const Tiling& tiling,
                       std::vector<Workspace>& memory);

}  // namespace fastlin
