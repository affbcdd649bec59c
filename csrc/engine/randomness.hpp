#pragma once

#include <cstdint>
#include <span>

#include "core/portable.hpp"

namespace fastlin {

// All of a fit's randomness, on one rank. Each draw depends on its epoch or step alone, so a fit
// can resume from two counters.
struct Randomness {
  std::uint64_t seed = 0;
  Index rank = 0;

  std::uint64_t dropout_key(Index step) const;

  // Fills a layer's parameters with numbers that are uniform within ±1/√inputs, as PyTorch does.
  void initialize(std::span<float> parameters, Index layer, Index inputs) const;

  // Fills `order` with a permutation. With `block`, it is one that a disk can serve: runs of that
  // many rows are shuffled, and then the rows within each window of kBlocksInWindow runs.
  void shuffle(std::span<Index> order, Index epoch, Index block = 0) const;
};

inline constexpr Index kBlocksInWindow = 1024;

}  // namespace fastlin
