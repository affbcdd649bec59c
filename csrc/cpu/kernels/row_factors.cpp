#include "cpu/kernels/row_factors.hpp"

#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/spans.hpp"
#include "cpu/scratch.hpp"

namespace fastlin::cpu::FASTLIN_ISA {
namespace {

// The rows after which vectors fall on the same columns again, if that is needed to fill them.
template <class T>
Index rows_in_period(const Matrix& matrix) {
  return matrix.cols < 8 * kWidth<T> && matrix.rows >= 4 * kWidth<T> ? kWidth<T> : 1;
}

// Calls body(slot, the start of its period, its lanes' factors) all over the matrix.
template <class T, class Body>
FASTLIN_INLINE void for_each_slot(const T* factors, const Matrix& matrix, const Body& body) {
  constexpr Index W = kWidth<T>, kWords = sizeof(T) / sizeof(float);
  const Index rows = matrix.rows, cols = matrix.cols;
  Index row = 0;
  if (rows_in_period<T>(matrix) > 1) {
    Mask<float> sources[8 * W];
    for (Index r = 0, at = 0; r < W; ++r) {
      for (Index word = 0; word < cols * kWords; ++word, ++at)
        sources[at / kWidth<float>][at % kWidth<float>] = int(r * kWords + word % kWords);
    }
    for (; row + W <= rows; row += W) {
      const auto own = bit_cast<Vec<float>>(load(factors + row));
      for (Index v = 0; v < cols; ++v)
        body(Slot<T, true>{v * W, W}, row * cols, bit_cast<Vec<T>>(permute(own, sources[v])));
    }
  }
  for (; row < rows; ++row) {
    const Vec<T> factor = broadcast(factors[row]);
    for_vectors<T>({0, cols}, [&](auto slot) FASTLIN_LAMBDA { body(slot, row * cols, factor); });
  }
}

}  // namespace

template <class T>
void scale_rows(const T* factors, const Matrix& from, const Matrix& to) {
  const T* source = from.at<T>();
  T* target = to.at<T>();
  for_each_slot(factors, from, [&](auto slot, Index start, Vec<T> factor) FASTLIN_LAMBDA {
    slot.write(target + start, factor * slot.read(source + start));
  });
}

template <class T>
void add_multiples(const T* factors, const T* row, const Matrix& to) {
  const Index period = rows_in_period<T>(to);
  Scratch scratch;
  T *repeated = scratch.take<T>(period * to.cols), *target = to.at<T>();
  for (Index r = 0; r < period; ++r)
    __builtin_memcpy(repeated + r * to.cols, row, to.cols * sizeof(T));
  for_each_slot(factors, to, [&](auto slot, Index start, Vec<T> factor) FASTLIN_LAMBDA {
    slot.write(target + start, slot.read(target + start) + factor * slot.read(repeated));
  });
}

template <class T>
void sum_multiples(const T* factors, const Matrix& from, T* total) {
  const Index period = rows_in_period<T>(from), cols = from.cols;
  // A product keeps the sums in registers, which wins where it wastes no lanes.
  if (cols == 1 || period == 1) {
    return matmul_serially<T>({Matrix::packed(factors, kDType<T>, 1, from.rows), from,
                               Matrix::packed(total, kDType<T>, 1, cols)});
  }
  Scratch scratch;
  T* sums = scratch.zeros<T>(period * cols);
  const T* source = from.at<T>();
  for_each_slot(factors, from, [&](auto slot, Index start, Vec<T> factor) FASTLIN_LAMBDA {
    slot.write(sums, slot.read(sums) + factor * slot.read(source + start));
  });
  for (Index k = 0; k < cols; ++k) {
    total[k] = 0;
    for (Index r = 0; r < period; ++r) total[k] += sums[r * cols + k];
  }
}

#define FASTLIN_INSTANTIATE(T)                                      \
  template void scale_rows(const T*, const Matrix&, const Matrix&); \
  template void add_multiples(const T*, const T*, const Matrix&);   \
  template void sum_multiples(const T*, const Matrix&, T*);
FASTLIN_INSTANTIATE(float)
FASTLIN_INSTANTIATE(double)

}  // namespace fastlin::cpu::FASTLIN_ISA
