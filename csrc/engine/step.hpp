// Applying a gradient to a model's parameters.
#pragma once

#include <span>
#include <vector>

#include "core/device.hpp"

namespace fastlin {

// The blocks that update some rows of a layer: those of weights, and that of intercepts.
class LayerUpdate {
 public:
  // `gradient` has just those rows.
  LayerUpdate(const Model&, const Optimizer&, Index layer, Range rows, const Matrix& gradient);

  const UpdateBlock* begin() const { return blocks_; }
  const UpdateBlock* end() const { return blocks_ + count_; }

 private:
  UpdateBlock blocks_[2];
  int count_ = 0;
};

// The blocks in which `worker` updates its share of every layer from the flat `gradient`.
std::vector<UpdateBlock> update_blocks(const Model&, const Optimizer&, void* gradient,
                                       const Worker&);

void take_step(Device&, const Optimizer&, std::span<const UpdateBlock>, const StepState*);

}  // namespace fastlin
