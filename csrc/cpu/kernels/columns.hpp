// Short rows would leave most of a vector idle, and spend their time reducing across it. They are
// transposed into tiles instead, in which a vector holds one column of several rows.
#pragma once

#include "cpu/kernels/simd_math.hpp"

namespace fastlin::cpu::FASTLIN_ISA {

// Beyond this, a softmax is faster along its row.
inline constexpr Index kWidestTransposed = 48;

template <class T>
struct Columns {
  T* data;
  Index stride;

  FASTLIN_INLINE T* operator[](Index column) const { return data + column * stride; }
  FASTLIN_INLINE Columns from(Index column, Index row) const {
    return {(*this)[column] + row, stride};
  }
};

// The rows of a tile that stays in L1: whole vectors, and no more than `rows` need.
template <class T>
FASTLIN_INLINE Index tile_rows(Index cols, Index rows) {
  Index count = 128;
  while (count > kWidth<T> && (count * cols > 2048 || count >= 2 * rows)) count /= 2;
  return count;
}

// Both take floats with contiguous rows. The tile's last vector is padded.
template <class T>
void to_columns(const Matrix& from, Selection rows, Columns<T> to);
template <class T>
void from_columns(Columns<T> from, const Matrix& to);

// The largest of `count` columns, for the first vector of rows.
template <class T>
FASTLIN_INLINE Vec<T> largest_column(Columns<T> tile, Index count) {
  Vec<T> largest = load(tile[0]);
  for (Index c = 1; c < count; ++c) largest = max(largest, load(tile[c]));
  return largest;
}

}  // namespace fastlin::cpu::FASTLIN_ISA
