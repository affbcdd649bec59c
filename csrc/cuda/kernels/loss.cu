#include "cuda/kernels/sums.cuh"

namespace fastlin::cuda {
namespace {

// `partials` gets a sum for each column of each part in training, and otherwise for each block.
template <class S>
__global__ void pointwise_kernel(const __grid_constant__ Loss op, const Columns columns,
                                 const Divisor divisor, double* partials) {
  using T = Real<S>;
  const T scale = T(op.gradient_scale * divisor.reciprocal());
  const PointwiseLoss<T> loss_at(op.criterion);
  const Index col = columns.col(), width = op.outputs.cols / op.criterion.members;
  const Index target_col = col % width;
  double sum = 0;
  columns.for_each([&](Index row) {
    const Index source = op.rows[row];
    const T weight = weight_of<T>(op.targets.weights, source);
    const auto [loss, slope, _] = loss_at(widen<T>(op.outputs.at<S>(row)[col]),
                                          target_of<S>(op.targets, source, target_col, width));
    if (op.gradient) op.gradient.at<S>(row)[col] = round_to<S>(slope * (weight * scale));
    if (!partials && op.result) *op.result.at<T>(row, col) = loss * weight;
    sum += weighted_loss(loss, slope, weight);
  });
  if (op.sums) return columns.store(sum, partials);
  if (!partials) return;
  sum = sum_block(sum);
  if (threadIdx.x == 0) partials[blockIdx.x] = sum;
}

template <class T>
__global__ void offsets_kernel(const __grid_constant__ Loss op, const Columns columns) {
  const Matrix& offsets = op.targets.offsets;
  const Index col = columns.col();
  columns.for_each([&](Index row) {
    *op.outputs.at<T>(row, col) += *offsets.at<T>(op.rows[row], col % offsets.cols);
  });
}

void add_offsets(const Stream& stream, const Loss& op) {
  const Columns columns(stream.card, op.outputs.rows, op.outputs.cols);
  with_float(op.outputs.dtype,
             [&]<class T>() { launch(stream, offsets_kernel<T>, columns.grid(), op, columns); });
}

void pointwise(const Stream& stream, const Loss& op) {
  const Columns columns(stream.card, op.outputs.rows, op.outputs.cols);
  const Divisor divisor{op.reduction == Reduction::mean ? double(op.outputs.size()) : 1};
  const Index parts = op.sums ? columns.parts() : columns.grid().blocks;
  const Index terms = op.sums ? op.outputs.cols : 1;
  const bool adds_up = op.reduction != Reduction::none;
  const Scratch<double> partials(stream, adds_up ? parts * terms : 0);
  with_stored_float(op.outputs.dtype, [&]<class S>() {
    launch(stream, pointwise_kernel<S>, columns.grid(), op, columns, divisor, partials.data());
  });
  if (adds_up) add_up(stream, {partials.data(), parts, terms, op.sums, op.result, divisor});
}

}  // namespace

void loss(const Stream& stream, const Loss& op) {
  if (op.targets.offsets) add_offsets(stream, op);
  if (op.criterion.kind == LossKind::softmax_cross_entropy) return cross_entropy(stream, op);
  pointwise(stream, op);
}

}  // namespace fastlin::cuda
