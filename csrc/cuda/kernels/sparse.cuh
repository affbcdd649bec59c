// A standardised sparse row is s - u, where s = x · scale is as sparse as x, and u = shift · scale
// is the same for every row. Sums are in float64, since those two parts may all but cancel.
#pragma once

#include "cuda/kernels/sums.cuh"

namespace fastlin::cuda {

// Calls body(position in the row, column, value) for every `stride`th entry from the `first`.
template <class T, class Body>
__device__ __forceinline__ void for_each_entry(const SparseMatrix& x, Index row, int first,
                                               int stride, Body body) {
  const Index begin = index_at(x.offsets, x.index_type, row);
  const Index end = index_at(x.offsets, x.index_type, row + 1);
  for (Index at = begin + first; at < end; at += stride) {
    body(at - begin, index_at(x.columns, x.index_type, at), static_cast<const T*>(x.values)[at]);
  }
}

template <class T>
__device__ __forceinline__ double offset_of(const Standardizer& standardizer, Index col) {
  return double{shift_of<T>(standardizer, col)} * scale_of<T>(standardizer, col);
}

// An entry of s. An infinity becomes NaN.
template <class T>
__device__ __forceinline__ double scaled(const Standardizer& standardizer, Index col, T value) {
  return standardize<double>(value, 0, scale_of<T>(standardizer, col));
}

// A warp on one sparse row: `lanes` neighbours take an output each, and the runs share the entries.
struct RowLanes {
  int lanes;

  __device__ int output() const { return threadIdx.x % lanes; }
  __device__ int run() const { return threadIdx.x % kWarp / lanes; }
  __device__ int runs() const { return kWarp / lanes; }

  __device__ __forceinline__ double sum_runs(double value) const {
    for (int mask = kWarp / 2; mask >= lanes; mask /= 2)
      value += __shfl_xor_sync(kAllLanes, value, mask);
    return value;
  }
};

inline Grid warp_for_each(Index rows) { return {ceil_div(rows, kThreads / kWarp)}; }
__device__ __forceinline__ Index this_warp() {
  return (Index{blockIdx.x} * kThreads + threadIdx.x) / kWarp;
}

// Stores u · w for each column of `weights`, and after those u · u.
void offset_products(const Stream&, const Standardizer&, const Matrix& weights, double* products);

}  // namespace fastlin::cuda
