#include "cpu/kernels/bf16_pairs.hpp"

namespace fastlin::cpu::FASTLIN_ISA {
namespace {

// Two runs of values that are `stride` apart. The high one may be shorter.
template <class S>
FASTLIN_INLINE void pair_runs(const S* low, Index count, const S* high, Index high_count,
                              Index stride, float* to) {
  constexpr Index W = kWidth<float>;
  Index i = 0;
  for (; stride == 1 && i + W <= high_count; i += W)
    store(to + i, Bf16Pairs::pair(load_as<float>(low + i), load_as<float>(high + i)));
  for (; i < count; i += W) {
    const auto rest = [&](const S* run, Index size) FASTLIN_LAMBDA {
      return i < size ? load_first_as<float>(run + i * stride, min(W, size - i), stride)
                      : Vec<float>{};
    };
    store(to + i, Bf16Pairs::pair(rest(low, count), rest(high, high_count)));
  }
}

template <class S>
void pair_columns(const Matrix from, const Matrix to) {
  const Index half = to.cols, rest = from.cols - half;
  if (to.col_stride == 1) {
    for (Index i = 0; i < from.rows; ++i) {
      pair_runs(from.at<S>(i), half, from.at<S>(i, half), rest, from.col_stride, to.at<float>(i));
    }
    return;
  }
  constexpr Index kAhead = 8;  // columns: the hardware does not prefetch such short runs
  for (Index k = 0; k < half; ++k) {
    const S *low = from.at<S>(0, k), *high = from.at<S>(0, half + k);
    prefetch_to_l2(low + kAhead * from.col_stride, from.rows * sizeof(S));
    prefetch_to_l2(high + kAhead * from.col_stride, from.rows * sizeof(S));
    pair_runs(low, from.rows, high, k < rest ? from.rows : 0, from.row_stride, to.at<float>(0, k));
  }
}

}  // namespace

void pair_columns(const Matrix& from, const Matrix& to) {
  from.dtype == DType::bfloat16 ? pair_columns<BFloat16>(from, to) : pair_columns<float>(from, to);
}

}  // namespace fastlin::cpu::FASTLIN_ISA
