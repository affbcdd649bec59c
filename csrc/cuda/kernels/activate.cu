#include "cuda/kernels/values.cuh"

namespace fastlin::cuda {
namespace {

template <class S>
__global__ void activate_kernel(const Activate op, const Cells cells) {
  cells.for_each([&](Index row, Index quad) {
    auto values = load_quad<S>(op.x, row, quad);
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      values.at[i] = round_to<S>(fastlin::activate(op.activation, widen<Real<S>>(values.at[i])));
    }
    store_quad(values, op.y, row, quad);
  });
}

}  // namespace

void activate(const Stream& stream, const Activate& given) {
  Activate op = given;
  flatten(op.x, op.y);
  const Cells cells = quads_of(op.x);
  with_stored_float(op.x.dtype, [&]<class S>() {
    launch(stream, activate_kernel<S>, cells.grid(stream.card), op, cells);
  });
}

}  // namespace fastlin::cuda
