#include "engine/backprop.hpp"

#include <cmath>

#include "core/dispatch.hpp"
#include "engine/shard.hpp"
#include "engine/step.hpp"

namespace fastlin {
namespace {

constexpr Index kLine = 64;

// The shape and strides of a buffer.
Matrix layout(Index rows, Index cols, DType real, bool by_columns) {
  if (by_columns) return {nullptr, real, rows, cols, 1, odd_lines(rows, real)};
  return {nullptr, real, rows, cols, cols == 1 ? 1 : odd_lines(cols, real), 1};
}

Index bytes_of(const Matrix& buffer) {
  const Index values = max(buffer.rows * buffer.row_stride, buffer.cols * buffer.col_stride);
  return round_up(values * size_of(buffer.dtype), kLine);
}

// Calls place(is_input, layer, layout) for each buffer of a pass.
template <class Place>
void for_each_buffer(const Pass& pass, const Tiling& tiling, const Place& place) {
  const Model& model = pass.model;
  const Index rows = tiling.tile_rows, features = tiling.panel ? tiling.panel : model.inputs();
  if (!pass.examples.features.sparse)
    place(true, 0, layout(rows, features + model.bias, model.real, tiling.by_columns));
  for (Index layer = 0; layer < model.layers; ++layer) {
    if (layer > 0)
      place(true, layer, layout(rows, model.widths[layer] + model.bias, model.real, false));
    if (pass.goal != Pass::Goal::predict)
      place(false, layer, layout(rows, model.widths[layer + 1], model.real, false));
  }
}

// What `fold_centres` needs: the remaining shift, the offset and a row of outputs.
Index bytes_for_folding(const Model& model) {
  return round_up((2 * model.inputs() + model.widths[1]) * size_of(model.real), kLine);
}

// A line search needs a smooth objective, which bfloat16 weights do not give.
Precision precision_of(const Pass& pass) {
  const bool is_full_batch = pass.goal == Pass::Goal::evaluate && !pass.steps;
  return is_full_batch && pass.model.precision == Precision::bf16 ? Precision::full
                                                                  : pass.model.precision;
}

}  // namespace

Index Backprop::bytes_needed(const Pass& pass, const Tiling& tiling) {
  Index bytes = tiling.keeps_zeros ? bytes_for_folding(pass.model) : 0;
  for_each_buffer(pass, tiling,
                  [&](bool, Index, const Matrix& buffer) { bytes += bytes_of(buffer); });
  return bytes;
}

Backprop::Backprop(Device& device, const Pass& pass, const Tiling& tiling, char* memory,
                   const void* one, Shard* shard)
    : device_(device),
      model_(pass.model),
      features_(pass.examples.features),
      targets_(pass.examples.targets),
      optimizer_(pass.optimizer),
      shard_(shard),
      tile_rows_(tiling.tile_rows),
      precision_(precision_of(pass)),
      ones_{const_cast<void*>(one), model_.real, tile_rows_, 1, 0, 1},
      standardizer_(model_.standardizer),
      inputs_(model_.layers),
      deltas_(model_.layers) {
  for_each_buffer(pass, tiling, [&](bool is_input, Index layer, Matrix buffer) {
    buffer.data = memory;
    memory += bytes_of(buffer);
    (is_input ? inputs_ : deltas_)[layer] = buffer;
    if (!is_input || !model_.bias) return;
    if (shard && !shard->adds_intercepts(layer)) return device.zero(buffer.data, bytes_of(buffer));
    device.convert({ones_, buffer.col_range({buffer.cols - 1, buffer.cols})});
  });
  if (tiling.keeps_zeros) fold_centres(memory);
}

// A centre that is far from zero would cancel in the sums and lose precision, so its column is
// still shifted. Such a column has few zeros anyway.
void Backprop::fold_centres(char* memory) {
  constexpr double kMostSpreads = 2;
  const Index count = model_.inputs();
  with_float(model_.real, [&]<class T>() {
    const auto* shift = static_cast<const T*>(standardizer_.shift);
    const auto* scale = static_cast<const T*>(standardizer_.scale);
    T *remaining = reinterpret_cast<T*>(memory), *offset = remaining + count;
    for (Index j = 0; j < count; ++j) {
      const bool folds = std::abs(shift[j] * scale[j]) <= kMostSpreads;
      remaining[j] = folds ? 0 : shift[j];
      offset[j] = folds ? -shift[j] * scale[j] : 0;
    }
    standardizer_.shift = remaining;
    offset_ = Matrix::packed(offset, model_.real, 1, count);
    common_ = Matrix::packed(offset + count, model_.real, 1, model_.widths[1]);
  });
}

Backprop::Batch Backprop::Batch::of(const Pass& pass, Index step, const Worker& worker) {
  const Selection batch = pass.examples.rows.window(step * pass.batch_size, pass.batch_size);
  const Selection next = pass.examples.rows.window((step + 1) * pass.batch_size, pass.batch_size);
  const Range mine = worker.share(batch.count);
  return {batch.part(mine), pass.steps + step, mine.begin, pass.loss_scale / batch.count,
          next.part(worker.share(next.count))};
}

void Backprop::predict(Selection rows, Matrix outputs) const {
  for (Index begin = 0; begin < rows.count; begin += tile_rows_) {
    const Selection tile = rows.window(begin, tile_rows_);
    forward({.rows = tile, .next = rows.window(begin + tile_rows_, tile_rows_)},
            outputs.row_range({begin, begin + tile.count}));
  }
}

void Backprop::differentiate(const Batch& batch, double* sums, void* gradient) const {
  if (batch.rows.count == 0 && gradient) {
    device_.zero(gradient, model_.parameter_count() * size_of(model_.real));
  }
  for (Index begin = 0; begin < batch.rows.count; begin += tile_rows_) {
    Batch tile = batch;
    tile.rows = batch.rows.window(begin, tile_rows_);
    tile.first_row += begin;
    const bool last = begin + tile_rows_ >= batch.rows.count;
    tile.next =
        last ? batch.next.window(0, tile_rows_) : batch.rows.window(begin + tile_rows_, tile_rows_);
    take_loss(tile, sums, gradient != nullptr);
    if (!gradient) continue;
    backward(tile, [&](Index layer, Matrix delta) {
      weight_gradient(tile, layer, delta, model_.block(gradient, layer), begin > 0);
    });
  }
}

void Backprop::descend(const Batch& batch, double* sums, void* workspace) const {
  const auto apply = [&](Index layer, Matrix gradient) {
    take_step(device_, optimizer_,
              LayerUpdate(model_, optimizer_, layer, {0, gradient.rows}, gradient), batch.step);
  };
  if (batch.rows.count > tile_rows_) {
    differentiate(batch, sums, workspace);
    for (Index layer = 0; layer < model_.layers; ++layer)
      apply(layer, model_.block(workspace, layer));
    return;
  }
  // Each layer's gradient is applied while it is still cached.
  take_loss(batch, sums, true);
  backward(batch, [&](Index layer, Matrix delta) {
    const Matrix gradient =
        Matrix::packed(workspace, model_.real, model_.widths[layer] + model_.bias, delta.cols);
    weight_gradient(batch, layer, delta, gradient, false);
    apply(layer, gradient);
  });
}

void Backprop::take_loss(const Batch& tile, double* sums, bool with_gradient) const {
  const Matrix outputs = deltas_.back().row_range({0, tile.rows.count});
  forward(tile, outputs);
  device_.loss({.criterion = model_.criterion,
                .outputs = outputs,
                .targets = targets_,
                .rows = tile.rows,
                .gradient = with_gradient ? outputs : Matrix{},
                .gradient_scale = tile.gradient_scale,
                .sums = sums});
}

void Backprop::forward(const Batch& tile, Matrix outputs) const {
  const Index rows = tile.rows.count;
  for (Index layer = 0; layer < model_.layers; ++layer) {
    const bool hidden = layer + 1 < model_.layers, is_term = is_split(layer);
    const Matrix parameters = model_.block(model_.parameters, layer);
    const Matrix result = hidden ? without_ones(input(layer + 1, rows)) : outputs;
    const Activation activation = hidden ? model_.activation : Activation::identity;
    if (inputs_[layer]) {
      const Matmul product{.a = input(layer, rows),
                           .b = parameters,
                           .c = is_term ? shard_->term(result) : result,
                           .activation = is_term ? Activation::identity : activation,
                           .precision = precision_,
                           .skips_zeros = true};
      layer == 0 ? multiply_features(tile, product) : device_.matmul(product);
    } else {
      device_.sparse_forward(
          {features_.sparse, tile.rows, model_.standardizer, parameters, result, activation});
    }
    if (is_term) shard_->add_up(result);
    if (is_term && hidden) device_.activate({result, result, activation});
    if (hidden) drop(tile, layer, result);
  }
}

void Backprop::multiply_features(const Batch& tile, const Matmul& whole) const {
  const Index count = model_.inputs(), panel = without_ones(whole.a).cols;
  if (offset_) device_.matmul({offset_, whole.b.row_range({0, count}), common_});
  // The short panel goes first, so that the last one ends at the column of ones.
  for (Index end = (count - 1) % panel + 1; end <= count; end += panel) {
    const Range cols{max<Index>(end - panel, 0), end};
    device_.gather({features_.dense.col_range(cols), tile.rows,
                    standardizer_.from(cols.begin, model_.real),
                    whole.a.col_range({0, cols.size()})});
    const Index ones = end == count && model_.bias;
    Matmul part = whole;
    part.a = whole.a.col_range({0, cols.size() + ones});
    part.b = whole.b.row_range({cols.begin, end + ones});
    part.accumulate = cols.begin > 0;
    if (end < count) {
      part.activation = Activation::identity;
      part.upcoming = {features_.dense.col_range({end, end + panel}), tile.rows};
    } else {
      part.bias = common_.data;
      part.upcoming = {features_.dense.col_range({0, panel}), tile.next};
    }
    device_.matmul(part);
  }
}

template <class Learn>
void Backprop::backward(const Batch& tile, const Learn& learn) const {
  const auto delta = [&](Index layer) { return deltas_[layer].row_range({0, tile.rows.count}); };
  for (Index layer = model_.layers - 1; layer > 0; --layer) {
    const Matrix weights =
        model_.block(model_.parameters, layer).row_range({0, model_.widths[layer]});
    const Matrix earlier = delta(layer - 1);
    const bool is_term = is_split(layer + 1);
    device_.matmul({.a = delta(layer),
                    .b = weights.transposed(),
                    .c = is_term ? shard_->term(earlier) : earlier,
                    .activation = model_.activation,
                    .saved = without_ones(input(layer, earlier.rows)),
                    .saved_scale = tile.step ? 1 - model_.dropout : 1,
                    .precision = precision_});
    learn(layer, delta(layer));
    if (is_term) shard_->add_up(earlier);
    drop(tile, layer - 1, earlier);  // the same draw as on the way forward
  }
  learn(0, delta(0));
}

void Backprop::weight_gradient(const Batch& tile, Index layer, Matrix delta, Matrix result,
                               bool accumulate) const {
  if (!inputs_[layer]) {
    return device_.sparse_backward({features_.sparse, tile.rows, model_.standardizer, result, delta,
                                    Activation::identity, accumulate});
  }
  device_.matmul({.a = input(layer, delta.rows).transposed(),
                  .b = delta,
                  .c = result,
                  .accumulate = accumulate,
                  .precision = precision_,
                  .skips_zeros = true});
  if (layer > 0 || !offset_) return;
  device_.matmul({ones_.row_range({0, delta.rows}).transposed(), delta, common_});
  device_.matmul({offset_.transposed(), common_, result.row_range({0, offset_.cols}), true});
}

bool Backprop::is_split(Index level) const { return shard_ && shard_->is_split(level); }

void Backprop::drop(const Batch& tile, Index layer, Matrix values) const {
  if (!tile.step || model_.dropout == 0) return;
  const Index first_unit = shard_ ? shard_->first_unit(layer + 1) : 0;
  device_.dropout({values, model_.dropout, tile.step, layer, tile.first_row, first_unit});
}

}  // namespace fastlin
