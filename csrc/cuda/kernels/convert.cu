#include "cuda/kernels/values.cuh"

namespace fastlin::cuda {
namespace {

template <class From, class To>
__global__ void convert_kernel(const Convert op, const Cells cells) {
  using T = std::common_type_t<Real<From>, Real<To>>;
  cells.for_each([&](Index row, Index quad) {
    const auto from = load_quad<From>(op.from, row, quad);
    auto to = op.accumulate ? load_quad<To>(op.to, row, quad) : Pack<To, kQuad>{};
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      const T value = widen<T>(from.at[i]);
      to.at[i] = round_to<To>(op.accumulate ? widen<T>(to.at[i]) + value : value);
    }
    store_quad(to, op.to, row, quad);
  });
}

}  // namespace

void convert(const Stream& stream, const Convert& given) {
  Convert op = given;
  flatten(op.from, op.to);
  const Cells cells = quads_of(op.to);
  with_stored_float(op.from.dtype, [&]<class From>() {
    with_stored_float(op.to.dtype, [&]<class To>() {
      launch(stream, convert_kernel<From, To>, cells.grid(stream.card), op, cells);
    });
  });
}

}  // namespace fastlin::cuda
