#include "cuda/kernels/values.cuh"

namespace fastlin::cuda {
namespace {

template <class S, class T>
__global__ void gather_kernel(const Gather op, const Cells cells) {
  cells.for_each([&](Index row, Index quad) {
    const auto stored = load_quad<S>(op.from, op.rows[row], quad);
    Pack<T, kQuad> features;
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      const Index col = min(quad * kQuad + i, op.from.cols - 1);
      features.at[i] = standardize(widen<T>(stored.at[i]), shift_of<T>(op.standardizer, col),
                                   scale_of<T>(op.standardizer, col));
    }
    store_pack(features, op.to.at<T>(row), quad * kQuad, op.from.cols);
  });
}

__global__ void stage_kernel(const Stage op, const Cells cells) {
  cells.for_each([&](Index, Index i) {
    op.staged_rows[i] = op.rows[i];
    if (i < op.step_count) op.staged_steps[i] = op.steps[i];
  });
}

}  // namespace

void stage(const Stream& stream, const Stage& op) {
  const Cells cells(1, op.rows.count);
  launch(stream, stage_kernel, cells.grid(stream.card), op, cells);
}

void gather(const Stream& stream, const Gather& op) {
  const Cells cells(op.rows.count, ceil_div(op.from.cols, kQuad));
  with_any(op.from.dtype, [&]<class S>() {
    with_float(op.to.dtype, [&]<class T>() {
      launch(stream, gather_kernel<S, T>, cells.grid(stream.card), op, cells);
    });
  });
}

}  // namespace fastlin::cuda
