// One block's tile of a matrix product. Each step along k is multiplied while the next is read.
#pragma once

#include "cuda/kernels/matmul_mover.cuh"

namespace fastlin::cuda {

enum class Engine : std::uint8_t { fma, split_tf32, tf32 };

// A block's tile of Rows × Cols, cut into a piece of WarpRows × WarpCols for each warp. A piece is
// made of 16 × 8 fragments. For every engine, lane 4g + t holds a fragment's sums for rows 2g and
// 2g + 1, and columns 2t and 2t + 1: mma_tf32's rows g and g + 8 are a pair of neighbouring lines.
template <int Rows, int Cols, int WarpRows, int WarpCols>
struct TileShape {
  static constexpr int kRows = Rows, kCols = Cols, kWarpRows = WarpRows, kWarpCols = WarpCols;
  static constexpr int kDown = WarpRows / 16, kAcross = WarpCols / 8;
  static constexpr int kThreads = Rows / WarpRows * (Cols / WarpCols) * kWarp;
  static constexpr int kQuads = (Rows + Cols) * kQuadsPerStep;  // in each of two buffers

  __device__ static int warp_row() { return threadIdx.x / kWarp / (Cols / WarpCols) * WarpRows; }
  __device__ static int warp_col() { return threadIdx.x / kWarp % (Cols / WarpCols) * WarpCols; }
};

template <class T, class Shape>
using Sums = T[Shape::kDown][Shape::kAcross][4];

// Here and below, `a` and `b` start at the warp's own lines.
template <class T, class Shape>
__device__ __forceinline__ void multiply_fma(const Pack<T, kQuad>* a, const Pack<T, kQuad>* b,
                                             Sums<T, Shape>& sums) {
  const int g = threadIdx.x % kWarp / 4, t = threadIdx.x % 4;
#pragma unroll 1
  for (int quad = 0; quad < kQuadsPerStep; ++quad) {
    Pack<T, kQuad> right[2 * Shape::kAcross];
#pragma unroll
    for (int j = 0; j < 2 * Shape::kAcross; ++j) right[j] = b[slot(j / 2 * 4 + t, quad, j % 2)];
#pragma unroll
    for (int i = 0; i < 2 * Shape::kDown; ++i) {
      const Pack<T, kQuad> left = a[slot(i / 2 * 8 + g, quad, i % 2)];
#pragma unroll
      for (int value = 0; value < kQuad; ++value) {
        const int k = i % 2 * 2 + value / 2, row = value % 2;
#pragma unroll
        for (int j = 0; j < 2 * Shape::kAcross; ++j) {
          sums[i / 2][j / 2][row * 2 + j % 2] += left.at[value] * right[j].at[k];
        }
      }
    }
  }
}

// Dropping the low 13 bits, as the tensor cores do, then rounds `value` to the nearest TF32.
__device__ __forceinline__ float add_half_a_unit(float value) {
  const float leading_bit = __uint_as_float(__float_as_uint(value) & 0xff800000);
  return fmaf(leading_bit, 0x1p-11f, value);
}

// A fragment for the tensor cores; with `kSplit`, as a TF32 value and what that leaves over.
template <int N, bool kSplit>
struct Fragment {
  float high[N], low[N];

  // This rounding may spoil a NaN, but `low` keeps it.
  __device__ __forceinline__ void set(int i, float value) {
    high[i] = kSplit ? __uint_as_float((__float_as_uint(value) + 0x1000) & ~0x1fffu) : value;
    low[i] = value - high[i];
  }
};

// The order of k within a step is free so long as a and b agree, so lane 4g + t reads quad t whole
// and feeds half of it to each of two products.
//
// With `kSplit`, a · b is low · high + high · low + high · high. Tensor cores round their sums
// towards zero, which would build up along k, so each step's sum starts from 0 and is added outside
// them (Ootomo and Yokota, arXiv 2203.03341).
template <class Shape, bool kSplit>
__device__ __forceinline__ void multiply_tf32(const Pack<float, kQuad>* a,
                                              const Pack<float, kQuad>* b,
                                              Sums<float, Shape>& sums) {
  constexpr int kAcross = Shape::kAcross;
  const int g = threadIdx.x % kWarp / 4, t = threadIdx.x % 4;
  const int a_slot = slot(g, t, 0), b_slot = slot(g / 2, t, g % 2);
  Fragment<2, kSplit> right[2][kAcross];
#pragma unroll
  for (int j = 0; j < kAcross; ++j) {
    const auto quad = b[j / 2 * slot(8, 0, 0) + (b_slot ^ j % 2 * slot(4, 0, 0))];
#pragma unroll
    for (int k = 0; k < kQuad; ++k) right[k / 2][j].set(k % 2, quad.at[k]);
  }
#pragma unroll
  for (int i = 0; i < Shape::kDown; ++i) {
    Fragment<4, kSplit> left[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto pack = a[i * slot(8, 0, 0) + (a_slot ^ half)];
#pragma unroll
      for (int value = 0; value < kQuad; ++value) left[half].set(value, pack.at[value]);
    }
    float step[kAcross][4] = {};
    auto& into = kSplit ? step : sums[i];
#pragma unroll
    for (int term = kSplit ? 0 : 4; term < 6; ++term) {  // the small terms first
      const int half = term % 2;
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        mma_tf32(into[j], term / 2 == 0 ? left[half].low : left[half].high,
                 term / 2 == 1 ? right[half][j].low : right[half][j].high);
      }
    }
    if constexpr (kSplit) {
#pragma unroll
      for (int j = 0; j < 4 * kAcross; ++j) sums[i][j / 4][j % 4] += step[j / 4][j % 4];
    }
  }
}

// sums = the tile of a · bᵀ at (row, col), over `depth`. It ends with a barrier, after which shared
// memory is free.
template <class T, class Shape, Engine kEngine>
__device__ __forceinline__ void multiply_tile(const Matrix& a, const Matrix& b, Index row,
                                              Index col, Range depth, Sums<T, Shape>& sums) {
#pragma unroll
  for (int i = 0; i < Shape::kDown * Shape::kAcross * 4; ++i) {
    sums[i / 4 / Shape::kAcross][i / 4 % Shape::kAcross][i % 4] = 0;
  }
  Mover<T, Shape::kRows, Shape::kThreads, Order::interleaved> a_mover(a, row, depth);
  Mover<T, Shape::kCols, Shape::kThreads, Order::by_line> b_mover(b, col, depth);
  // A value is stored once and read by several warps, so this is the place to round it.
  const auto prepare = [](T value) -> T {
    if constexpr (kEngine == Engine::tf32) return add_half_a_unit(value);
    return value;
  };

  // One barrier a step is enough for two buffers: whoever has passed it knows that everybody has
  // finished with the other one.
  int buffer = 0;
  for (int steps = int(ceil_div(depth.size(), kStep)); steps > 0; buffer ^= Shape::kQuads) {
    auto* left = reinterpret_cast<Pack<T, kQuad>*>(shared_memory()) + buffer;
    auto* right = left + Shape::kRows * kQuadsPerStep;
    a_mover.store(left, prepare);
    b_mover.store(right, prepare);
    __syncthreads();
    if (--steps > 0) {
      a_mover.load();
      b_mover.load();
    }
    left += Shape::warp_row() * kQuadsPerStep;
    right += Shape::warp_col() * kQuadsPerStep;
    if constexpr (kEngine == Engine::fma) {
      multiply_fma<T, Shape>(left, right, sums);
    } else {
      multiply_tf32<Shape, kEngine == Engine::split_tf32>(left, right, sums);
    }
  }
  __syncthreads();
}

}  // namespace fastlin::cuda
