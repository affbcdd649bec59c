// Reading and writing the stored types, several values at a time.
#pragma once

#include <type_traits>

#include "core/dispatch.hpp"
#include "core/operations.hpp"
#include "cuda/kernels/launch.cuh"

namespace fastlin::cuda {

// The type that stored floats compute in.
template <class S>
using Real = std::conditional_t<std::is_same_v<S, double>, double, float>;

template <class T, class S>
__device__ __forceinline__ T widen(S value) {
  if constexpr (std::is_same_v<S, Float16>) {
    return from_float16(value.bits);
  } else if constexpr (std::is_same_v<S, BFloat16>) {
    return __uint_as_float(std::uint32_t{value.bits} << 16);
  } else {
    return static_cast<T>(value);
  }
}

// To the nearest, with ties to even.
template <class S, class T>
__device__ __forceinline__ S round_to(T value) {
  if constexpr (std::is_same_v<S, Float16>) {
    return {to_float16(static_cast<float>(value))};
  } else if constexpr (std::is_same_v<S, BFloat16>) {
    return {to_bfloat16(static_cast<float>(value))};
  } else {
    return static_cast<S>(value);
  }
}

template <class T>
__device__ __forceinline__ bool is_finite(T value) {
  return Math<T>::abs(value) < T(INFINITY);
}

// Values that move in one instruction, or in several of the largest size: 16 bytes. Loop over them
// by index: after a range-for, nvcc may leave a pack in local memory.
template <class S, int N>
struct alignas(sizeof(S) * N < 16 ? sizeof(S) * N : 16) Pack {
  S at[N];
};

template <class S>
inline constexpr int kPerPack = 16 / sizeof(S);

template <int N, class S>
__device__ __forceinline__ bool is_whole_pack(const S* line, Index first, Index size) {
  const auto address = reinterpret_cast<std::uintptr_t>(line) + first * sizeof(S);
  return first >= 0 && first + N <= size && address % alignof(Pack<S, N>) == 0;
}

// Values `first` to `first + N` of a line of `size`, with `fill` for any beyond either end.
template <int N, class S>
__device__ __forceinline__ Pack<S, N> load_pack(const S* line, Index first, Index size,
                                                Index stride = 1, S fill = {}) {
  if (stride == 1 && is_whole_pack<N>(line, first, size)) {
    return *reinterpret_cast<const Pack<S, N>*>(line + first);
  }
  Pack<S, N> pack;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    pack.at[i] = first + i >= 0 && first + i < size ? line[(first + i) * stride] : fill;
  }
  return pack;
}

template <int N, class S>
__device__ __forceinline__ void store_pack(const Pack<S, N>& pack, S* line, Index first, Index size,
                                           Index stride = 1) {
  if (stride == 1 && is_whole_pack<N>(line, first, size)) {
    if constexpr (sizeof(pack) == 16) {
      store_whole(line + first, &pack);
    } else {
      *reinterpret_cast<Pack<S, N>*>(line + first) = pack;
    }
    return;
  }
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (first + i >= 0 && first + i < size) line[(first + i) * stride] = pack.at[i];
  }
}

// Elementwise kernels give each thread four neighbouring columns at a time.
inline constexpr int kQuad = 4;

inline Cells quads_of(const Matrix& matrix) { return {matrix.rows, ceil_div(matrix.cols, kQuad)}; }

template <class S>
__device__ __forceinline__ Pack<S, kQuad> load_quad(const Matrix& matrix, Index row, Index quad) {
  return load_pack<kQuad>(matrix.at<S>(row), quad * kQuad, matrix.cols, matrix.col_stride);
}

template <class S>
__device__ __forceinline__ void store_quad(const Pack<S, kQuad>& pack, const Matrix& matrix,
                                           Index row, Index quad) {
  store_pack(pack, matrix.at<S>(row), quad * kQuad, matrix.cols, matrix.col_stride);
}

// Views two packed matrices as one row each, which keeps every thread busy however short their
// rows.
inline void flatten(Matrix& a, Matrix& b) {
  if (!a.is_packed() || !b.is_packed()) return;
  a = Matrix::packed(a.data, a.dtype, 1, a.size());
  b = Matrix::packed(b.data, b.dtype, 1, b.size());
}

// A feature as a model sees it. An infinity becomes NaN.
template <class T>
__device__ __forceinline__ T standardize(T value, T shift, T scale) {
  const T scaled = (value - shift) * scale;
  return is_finite(scaled) ? scaled : T(NAN);
}

template <class T>
__device__ __forceinline__ T shift_of(const Standardizer& standardizer, Index col) {
  return standardizer ? static_cast<const T*>(standardizer.shift)[col] : T(0);
}

template <class T>
__device__ __forceinline__ T scale_of(const Standardizer& standardizer, Index col) {
  return standardizer ? static_cast<const T*>(standardizer.scale)[col] : T(1);
}

__device__ __forceinline__ Index index_at(const void* indices, DType dtype, Index i) {
  if (dtype == DType::int64) return static_cast<const std::int64_t*>(indices)[i];
  return static_cast<const std::int32_t*>(indices)[i];
}

__device__ __forceinline__ Index label_of(const Targets& targets, Index row) {
  return index_at(targets.labels.data, targets.labels.dtype, row * targets.labels.row_stride);
}

template <class T>
__device__ __forceinline__ T weight_of(const Matrix& weights, Index row) {
  return weights ? *weights.at<T>(row) : T(1);
}

// The target of output `col` in a model of `width` outputs.
template <class S>
__device__ __forceinline__ Real<S> target_of(const Targets& targets, Index row, Index col,
                                             Index width) {
  if (targets.values) return widen<Real<S>>(*targets.values.at<S>(row, col));
  const Index label = label_of(targets, row);
  return width == 1 ? label != 0 : label == col;
}

}  // namespace fastlin::cuda
