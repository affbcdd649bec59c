#pragma once

#include <vector>

#include "engine/workspace.hpp"

namespace fastlin {

// One worker's part of a model on the host, with parameters and solver state of its own that never
// leave the worker's cache. If no level is split it is a whole replica, and the workers add up
// their gradients. Otherwise it is a network with fewer units.
//
// A layer with split outputs needs nothing from the other workers on the way forward, and one with
// split inputs nothing on the way back. In the other direction each worker has only a term of the
// product, and they add those up. A layer with neither is repeated by every worker, to the same
// bits. This is the tensor parallelism of Shoeybi and others (2019).
class Shard {
 public:
  // Where a worker leaves its terms. There are two places, since it can be one barrier ahead.
  struct Terms {
    void* places[2];
    const double* loss_sums;
  };

  // Copies its part of the descent's model. `terms` has an entry for each worker.
  Shard(Device& device, const Pass& whole, const Tiling& tiling, const Worker& worker,
        Workspace& memory, Terms* terms);

  const Pass& pass() const { return pass_; }
  // A level is the inputs of the layer with that number.
  bool is_split(Index level) const { return split_ >> level & 1; }
  Index first_unit(Index level) const { return units(level).begin; }
  // Of the workers that add up a layer's outputs, only one may add the intercepts.
  bool adds_intercepts(Index layer) const { return !is_split(layer) || worker_.index == 0; }

  // Every worker fills its `term`, and then gets the sum of them all in `total`.
  Matrix term(const Matrix& total) const { return term_of(worker_.index, total); }
  void add_up(const Matrix& total);

  // Copies the trained part back.
  void finish();

 private:
  Range units(Index level) const;
  Matrix term_of(int worker, const Matrix& total) const;
  void exchange(bool gives);

  Device& device_;
  const Pass& whole_;
  const Worker& worker_;
  const std::uint64_t split_;
  Terms* const terms_;
  std::vector<Index> widths_;
  Pass pass_;
  int side_ = 0;
};

}  // namespace fastlin
