// Runs of contiguous values. 16-bit floats go through a small buffer, so that each kernel is
// compiled for float and double only.
#pragma once

#include "cpu/kernels/simd.hpp"

namespace fastlin::cpu::FASTLIN_ISA {

// What `for_vectors` hands its body: a whole vector's place in a span, or that of the span's end.
template <class T, bool Whole>
struct Slot {
  Index offset, count;

  FASTLIN_INLINE Vec<T> read(const T* span) const {
    return Whole ? load(span + offset) : load_first(span + offset, count);
  }
  FASTLIN_INLINE void write(T* span, Vec<T> value) const {
    Whole ? store(span + offset, value) : store_first(span + offset, value, count);
  }
  // Zeroes the lanes past the end.
  FASTLIN_INLINE Vec<T> trim(Vec<T> value) const {
    if constexpr (Whole) return value;
    return first_lanes<T>(count) ? value : Vec<T>{};
  }
};

template <class T, class Body>
FASTLIN_INLINE void for_vectors(Range range, const Body& body) {
  Index i = range.begin;
  for (; i + kWidth<T> <= range.end; i += kWidth<T>) body(Slot<T, true>{i, kWidth<T>});
  if (i < range.end) body(Slot<T, false>{i, range.end - i});
}

// Short enough that buffers stay in L1, and that each lane's sum keeps its accuracy.
template <class T>
inline constexpr Index kChunk = 64 * kWidth<T>;

template <class Body>
FASTLIN_INLINE void for_chunks(Range range, Index size, const Body& body) {
  for (Index begin = range.begin; begin < range.end; begin += size) {
    body(Range{begin, min(begin + size, range.end)});
  }
}

// Calls body(position, row) on each of `rows`. Consecutive rows get a loop that can be vectorised.
template <class Body>
FASTLIN_INLINE void for_rows(const Selection rows, const Body& body) {
  if (rows.order) {
    for (Index i = 0; i < rows.count; ++i) body(i, rows.order[rows.first + i]);
  } else {
    for (Index i = 0; i < rows.count; ++i) body(i, rows.first + i);
  }
}

void widen_span(const std::uint16_t* from, DType dtype, Index count, float* to);
void round_span(const float* from, Index count, std::uint16_t* to, DType dtype);

// Part of a row of a float matrix, as T: in place if it is stored so, and otherwise in `buffer`.
// That of an absent matrix is null.
template <class T>
class Span {
 public:
  FASTLIN_INLINE Span(const Matrix& matrix, Index row, Range cols, T* buffer)
      : dtype_(matrix.dtype), count_(cols.size()) {
    if (!matrix) return;
    if (kCanWiden && dtype_ != kDType<T>) {
      stored_ = matrix.at<std::uint16_t>(row, cols.begin);
      values_ = buffer;
    } else {
      values_ = matrix.at<T>(row, cols.begin);
    }
  }

  // Where to put values for `commit` to store.
  FASTLIN_INLINE T* data() const { return values_; }
  FASTLIN_INLINE T* fetch() const {
    if constexpr (kCanWiden) {
      if (stored_) widen_span(stored_, dtype_, count_, values_);
    }
    return values_;
  }
  FASTLIN_INLINE void commit() const {
    if constexpr (kCanWiden) {
      if (stored_) round_span(values_, count_, stored_, dtype_);
    }
  }

 private:
  static constexpr bool kCanWiden = std::is_same_v<T, float>;

  T* values_ = nullptr;
  std::uint16_t* stored_ = nullptr;
  DType dtype_;
  Index count_;
};

// A packed matrix as one long row.
FASTLIN_INLINE Matrix flattened(const Matrix& matrix) {
  return Matrix::packed(matrix.data, matrix.dtype, 1, matrix.size());
}

// Calls body(row, columns) on pieces of up to kChunk that cover `elements`, counted row by row.
template <class T, class Body>
FASTLIN_INLINE void for_pieces(Index cols, Range elements, const Body& body) {
  Index row = elements.begin ? elements.begin / cols : 0, col = elements.begin - row * cols;
  for (Index left = elements.size(); left > 0;) {
    const Index count = min(min(left, cols - col), kChunk<T>);
    body(row, Range{col, col + count});
    left -= count;
    col += count;
    if (col == cols) col = 0, ++row;
  }
}

}  // namespace fastlin::cpu::FASTLIN_ISA
