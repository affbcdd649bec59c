#include "engine/step.hpp"

namespace fastlin {

LayerUpdate::LayerUpdate(const Model& model, const Optimizer& optimizer, Index layer, Range rows,
                         const Matrix& gradient) {
  const auto add = [&](Range own, bool penalized) {
    if (own.size() <= 0) return;
    const auto part = [&](void* flat) { return model.block(flat, layer).row_range(own); };
    blocks_[count_++] = {part(model.parameters),
                         gradient.row_range({own.begin - rows.begin, own.end - rows.begin}),
                         part(optimizer.first), part(optimizer.second), penalized};
  };
  const Index inputs = model.widths[layer];
  add({rows.begin, min(rows.end, inputs)}, true);
  add({max(rows.begin, inputs), rows.end}, false);
}

std::vector<UpdateBlock> update_blocks(const Model& model, const Optimizer& optimizer,
                                       void* gradient, const Worker& worker) {
  std::vector<UpdateBlock> blocks;
  for (Index layer = 0; layer < model.layers; ++layer) {
    const Matrix block = model.block(gradient, layer);
    const Range rows = worker.share(block.rows);
    const LayerUpdate update(model, optimizer, layer, rows, block.row_range(rows));
    blocks.insert(blocks.end(), update.begin(), update.end());
  }
  return blocks;
}

void take_step(Device& device, const Optimizer& optimizer, std::span<const UpdateBlock> blocks,
               const StepState* step) {
  device.update({.rule = optimizer.rule,
                 .blocks = blocks.data(),
                 .block_count = std::ssize(blocks),
                 .stored_step = step,
                 .column_tuning = optimizer.column_tuning});
}

}  // namespace fastlin
