// Views of memory that somebody else owns, on whichever device they are handed to.
#pragma once

#include "core/portable.hpp"

namespace fastlin {

enum class DType : std::uint8_t { uint8, int32, int64, float16, bfloat16, float32, float64 };

// Storage only: each device widens these as it loads them.
struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

FASTLIN_INLINE constexpr Index size_of(DType dtype) {
  if (dtype == DType::uint8) return 1;
  if (dtype == DType::float16 || dtype == DType::bfloat16) return 2;
  return dtype == DType::int64 || dtype == DType::float64 ? 8 : 4;
}

// Room for `count` values in an odd number of cache lines. With that stride, a walk across a
// matrix's rows does not crowd into a few sets of the cache.
FASTLIN_INLINE Index odd_lines(Index count, DType dtype) {
  return (ceil_div(count * size_of(dtype), 64) | 1) * 64 / size_of(dtype);
}

template <class T>
inline constexpr DType kDType = sizeof(T) == 8 ? DType::float64 : DType::float32;

// Strides count elements, and may be zero or negative. A vector is one column. A default Matrix
// stands for an absent operand.
struct Matrix {
  void* data = nullptr;
  DType dtype = DType::float32;
  Index rows = 0, cols = 0;
  Index row_stride = 0, col_stride = 1;

  FASTLIN_INLINE static Matrix packed(const void* data, DType dtype, Index rows, Index cols = 1) {
    return {const_cast<void*>(data), dtype, rows, cols, cols, 1};
  }

  FASTLIN_INLINE explicit operator bool() const { return data != nullptr; }
  FASTLIN_INLINE Index size() const { return rows * cols; }
  FASTLIN_INLINE bool has_contiguous_rows() const { return col_stride == 1 || cols <= 1; }
  FASTLIN_INLINE bool is_packed() const {
    return has_contiguous_rows() && (row_stride == cols || rows <= 1);
  }

  template <class T>
  FASTLIN_INLINE T* at(Index row = 0, Index col = 0) const {
    return static_cast<T*>(data) + row * row_stride + col * col_stride;
  }

  FASTLIN_INLINE Matrix transposed() const {
    return {data, dtype, cols, rows, col_stride, row_stride};
  }
  // A part of an absent matrix is absent.
  FASTLIN_INLINE Matrix row_range(Range range) const {
    if (!data) return {};
    char* first = static_cast<char*>(data) + range.begin * row_stride * size_of(dtype);
    return {first, dtype, range.size(), cols, row_stride, col_stride};
  }
  FASTLIN_INLINE Matrix col_range(Range range) const {
    return transposed().row_range(range).transposed();
  }
};

// A table's rows: a dense block of numbers, and for each category the column that holds the
// row's 1.
struct CodedRows {
  Matrix numbers;                        // packed, of the type that the model computes in
  const std::int32_t* places = nullptr;  // the column of each number
  Matrix codes;                          // packed int32
};

// Compressed sparse rows, or on the host `coded` ones in their place. Indices are in range, but
// need not be sorted.
struct SparseMatrix {
  const void* values = nullptr;   // of the type that the model computes in
  const void* columns = nullptr;  // of `index_type`
  const void* offsets = nullptr;  // rows + 1 of `index_type`
  DType index_type = DType::int32;
  Index rows = 0, cols = 0, nonzeros = 0;
  const CodedRows* coded = nullptr;

  FASTLIN_INLINE explicit operator bool() const { return offsets || coded; }
};

// Which rows to visit: `count` entries of `order` from `first` on, or without an order those rows
// themselves.
struct Selection {
  const Index* order = nullptr;
  Index first = 0, count = 0;

  FASTLIN_INLINE static Selection all(Index count) { return {nullptr, 0, count}; }

  FASTLIN_INLINE Index operator[](Index i) const { return order ? order[first + i] : first + i; }
  FASTLIN_INLINE Selection part(Range range) const {
    return {order, first + range.begin, range.size()};
  }
  // Up to `size` rows from `begin` on; none past the end.
  FASTLIN_INLINE Selection window(Index begin, Index size) const {
    return part({min(begin, count), min(begin + size, count)});
  }
};

}  // namespace fastlin
