// The pieces that sparse layers and fused sparse passes share. They run on the calling thread.
#pragma once

#include "core/pass.hpp"
#include "cpu/kernels/simd.hpp"
#include "cpu/sparse_rows.hpp"

namespace fastlin::cpu::FASTLIN_ISA {

// Rows to stage at a time: with a few dozen entries each, they stay in L1 or close to it.
inline constexpr Index kSparseTileRows = 128;

template <class T>
struct Sparse {
  // Roughly what staging `rows` rows and one product with `width` outputs cost.
  static double cycles(const SparseMatrix& x, Index rows, Index width);

  static SparseTile<T> stage(const SparseRows<T>&, Selection rows, Scratch&);

  // What every row's outputs have in common: b - offset · W, from a layer's packed parameters.
  static const T* common_outputs(const T* offset, Index inputs, const Matrix& parameters, Scratch&);

  // outputs = tile · weights + common. `common` may be null.
  template <class Tile>
  static void multiply(const Tile&, const Matrix& weights, const T* common, const Matrix& outputs);

  // sums += tileᵀ · deltas, within the `owned` rows of `sums`. Padding those rows to whole vectors
  // makes it faster.
  template <class Tile>
  static void scatter(const Tile&, const Matrix& deltas, const Matrix& sums, Range owned);

  // totals += the rows of `deltas`.
  static void add_rows(const Matrix& deltas, T* totals);

  // Completes the `owned` rows of a layer's gradient, which hold what `scatter` made of deltas with
  // these `totals`: the offset's part, and the intercepts'.
  static void complete(const T* offset, Index inputs, const T* totals, const Matrix& gradient,
                       Range owned);
};

// The fused form of plain SGD on a linear model; false if the pass is not that.
template <class T>
bool sparse_descent(const Pass&);

}  // namespace fastlin::cpu::FASTLIN_ISA
