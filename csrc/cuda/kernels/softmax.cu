#include "cuda/kernels/row_team.cuh"

namespace fastlin::cuda {
namespace {

template <class S>
__global__ void __launch_bounds__(Teams::kMostThreads, 2)
    softmax_kernel(const Softmax op, const Teams teams) {
  using T = Real<S>;
  teams.for_each_row([&](Index row) {
    const RowShare<S> share(teams, op.x.at<S>(row), row < op.x.rows ? op.x.cols : 0);
    const Normalizer<T> normalizer = teams.combine(share.normalizer());
    const T log_total = Math<T>::log(normalizer.total), reciprocal = 1 / normalizer.total;
    share.revisit([&](Index col, Pack<S, kPerPack<S>> pack) {
#pragma unroll
      for (int i = 0; i < kPerPack<S>; ++i) {
        const T centred = widen<T>(pack.at[i]) - normalizer.largest;
        pack.at[i] = round_to<S>(op.log ? centred - log_total : exp_for<S>(centred) * reciprocal);
      }
      store_pack(pack, op.y.at<S>(row), col, op.y.cols);
    });
  });
}

}  // namespace

void softmax(const Stream& stream, const Softmax& op) {
  with_stored_float(op.x.dtype, [&]<class S>() {
    const Teams teams = Teams::plan(stream, softmax_kernel<S>, op.x);
    launch(stream, softmax_kernel<S>, teams.grid(), op, teams);
  });
}

}  // namespace fastlin::cuda
