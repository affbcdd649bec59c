// Arithmetic on short host vectors, for the solvers. Every sum has a fixed order, whatever the
// machine's threads and instruction set, so MPI ranks that repeat it get the same bits.
#pragma once

#include <numeric>

#include "core/matrix.hpp"

namespace fastlin {

template <class T>
void add_scaled(T* __restrict to, T factor, const T* __restrict from, Index count) {
  for (Index i = 0; i < count; ++i) to[i] += factor * from[i];
}

template <class T>
T dot(const T* a, const T* b, Index count) {
  // Sixteen bytes are a vector on every target, and four sums hide an addition's latency.
  typedef T Vector __attribute__((vector_size(16), aligned(sizeof(T))));
  constexpr Index kWidth = 16 / sizeof(T);
  Vector sums[4] = {};
  Index i = 0;
  for (; i + 4 * kWidth <= count; i += 4 * kWidth) {
    for (int v = 0; v < 4; ++v) {
      sums[v] +=
          reinterpret_cast<const Vector*>(a + i)[v] * reinterpret_cast<const Vector*>(b + i)[v];
    }
  }
  const Vector lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  T sum = 0;
  for (Index lane = 0; lane < kWidth; ++lane) sum += lanes[lane];
  for (; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

// Subtracts each row's mean from it.
template <class T>
void centre_rows(T* values, Index rows, Index cols) {
  for (T* row = values; row != values + rows * cols; row += cols) {
    const T mean = std::accumulate(row, row + cols, T{}) / T(cols);
    for (Index k = 0; k < cols; ++k) row[k] -= mean;
  }
}

}  // namespace fastlin
