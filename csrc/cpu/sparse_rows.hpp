// Standardised sparse rows that stay sparse. Forced inline, so that the kernels may use it too.
#pragma once

#include "core/operations.hpp"
#include "cpu/scratch.hpp"
#include "cpu/sparse_tile.hpp"

namespace fastlin::cpu {

// Splits each row (x - shift) × scale into a sparse part, less one dense offset that all rows
// share.
//
// The offset would cancel the digits of a column that lies far from zero, such as a year. Such a
// column is stored in nearly every row anyway, so it is centred in the sparse part instead, as all
// of a table's numbers are.
template <class T>
class SparseRows {
 public:
  // `stored` is the type of x's values, and the standardizer's is T.
  FASTLIN_INLINE SparseRows(const SparseMatrix& x, DType stored, Standardizer standardizer,
                            Scratch& scratch)
      : x_(x),
        stored_(stored),
        shift_(static_cast<const T*>(standardizer.shift)),
        scale_(static_cast<const T*>(standardizer.scale)) {
    if (!standardizer) return;
    T* offset = scratch.take<T>(x.cols);
    const T largest = multiply(shift_, scale_, offset, x.cols);
    if (largest != 0) offset_ = offset;
    if (x.coded) {
      centres_ = scratch.take<T>(x.coded->numbers.cols);
      for (Index j = 0; j < x.coded->numbers.cols; ++j)
        centres_[j] = shift_[x.coded->places[j]], offset[x.coded->places[j]] = 0;
    }
    if (!is_far(largest)) return;
    far_ = scratch.take<Index>(x.cols);
    slots_ = scratch.take<Index>(x.cols);
    for (Index j = 0; j < x.cols; ++j) {
      slots_[j] = is_far(offset[j]) ? far_count_ : -1;
      if (slots_[j] >= 0) far_[far_count_++] = j, offset[j] = 0;
    }
  }

  // A value for each column, or null if all would be zero.
  FASTLIN_INLINE const T* offset() const { return offset_; }

  // Whether the sparse parts are just x's own entries, or those of `coded`, times the scale.
  FASTLIN_INLINE bool only_scales() const { return far_count_ == 0; }

  FASTLIN_INLINE const T* scale() const { return scale_; }
  FASTLIN_INLINE const CodedRows* table() const { return x_.coded; }

  // A table's rows where they lie, with their numbers centred.
  template <class S = T>
  FASTLIN_INLINE CodedTile<T, S> coded(Selection rows) const {
    return {*x_.coded, rows, centres_};
  }

  // The sparse parts of `rows`. Infinities become NaN, which no activation can hide.
  FASTLIN_INLINE SparseTile<T> stage(Selection rows, Scratch& scratch) const {
    if (x_.coded) {
      return stored_ == kDType<T> ? stage(coded<T>(rows), scratch)
                                  : stage(coded<float>(rows), scratch);
    }
    const bool wide = x_.index_type == DType::int64;
    if (stored_ == kDType<T>) {
      return wide ? stage<T, std::int64_t>(rows, scratch) : stage<T, std::int32_t>(rows, scratch);
    }
    return wide ? stage<float, std::int64_t>(rows, scratch)
                : stage<float, std::int32_t>(rows, scratch);
  }

 private:
  static constexpr Index kRowsAhead = 4;

  // A row is too short for the hardware to catch on. Its first line was asked for earlier.
  template <class V>
  FASTLIN_INLINE static void fetch(const V* row, Index count) {
    for (Index e = count - 1; e > 0; e -= 64 / sizeof(V)) __builtin_prefetch(row + e);
  }

  FASTLIN_INLINE static bool is_far(T offset) { return offset * offset > 16; }

  // Returns the largest product's magnitude.
  FASTLIN_INLINE static T multiply(const T* a, const T* b, T* products, Index count) {
    typedef T Vector __attribute__((vector_size(16), aligned(sizeof(T))));
    constexpr Index kWidth = 16 / sizeof(T);
    Vector most{}, least{};
    Index j = 0;
    for (; j + kWidth <= count; j += kWidth) {
      const Vector product =
          *reinterpret_cast<const Vector*>(a + j) * *reinterpret_cast<const Vector*>(b + j);
      *reinterpret_cast<Vector*>(products + j) = product;
      most = most > product ? most : product;
      least = least < product ? least : product;
    }
    T largest = 0;
    for (Index lane = 0; lane < kWidth; ++lane)
      largest = max(largest, max(most[lane], -least[lane]));
    for (; j < count; ++j)
      products[j] = a[j] * b[j], largest = max(largest, max(products[j], -products[j]));
    return largest;
  }

  template <class S, class I>
  FASTLIN_INLINE SparseTile<T> stage(Selection rows, Scratch& scratch) const {
    const SparseTile<S, I> all = compressed_rows<S, I>(x_);
    const I *offsets = all.starts, *indices = all.columns;
    const S* stored = all.values;
    Index* starts = scratch.take<Index>(rows.count + 1);
    starts[0] = 0;
    for (Index i = 0; i < rows.count; ++i) {
      const Index first = offsets[rows[i]];
      starts[i + 1] = starts[i] + (offsets[rows[i] + 1] - first);
      if (rows.order) __builtin_prefetch(indices + first), __builtin_prefetch(stored + first);
    }
    const Index capacity = starts[rows.count] + rows.count * far_count_;
    Index* columns = scratch.take<Index>(capacity);
    T* values = scratch.take<T>(capacity);

    if (far_count_ > 0) {
      for (Index i = 0; i < rows.count; ++i)
        starts[i + 1] = starts[i] + centre(all, rows[i], columns + starts[i], values + starts[i]);
    } else {
      const Index run = rows.order ? 1 : rows.count;  // rows that follow each other in x
      for (Index i = 0; i < rows.count; i += run) {
        if (const Index later = i + kRowsAhead; rows.order && later < rows.count) {
          const Index first = offsets[rows[later]], count = starts[later + 1] - starts[later];
          fetch(indices + first, count), fetch(stored + first, count);
        }
        const Index first = offsets[rows[i]], start = starts[i];
        rescale(indices + first, stored + first, starts[i + run] - start, columns + start,
                values + start);
      }
    }
    return {rows.count, starts, columns, values};
  }

  template <class S>
  FASTLIN_INLINE SparseTile<T> stage(const CodedTile<T, S> tile, Scratch& scratch) const {
    const Index capacity = tile.rows * (tile.size(0) + far_count_);
    Index *starts = scratch.take<Index>(tile.rows + 1), *columns = scratch.take<Index>(capacity);
    T* values = scratch.take<T>(capacity);
    tile.prefetch();
    Index size = starts[0] = 0;
    const T* const scale = scale_;
    for (Index i = 0; i < tile.rows; starts[++i] = size) {
      if (far_count_ > 0) {
        size += centre(tile, i, columns + size, values + size);
        continue;
      }
      tile.for_each(i, [&](Index column, T value) __attribute__((always_inline)) {
        columns[size] = column;
        values[size++] = (scale ? value * scale[column] : value) + (value - value);
      });
    }
    return {tile.rows, starts, columns, values};
  }

  template <class S, class I>
  FASTLIN_INLINE void rescale(const I* indices, const S* stored, Index count, Index* columns,
                              T* values) const {
    const T one = 1, *scale = scale_ ? scale_ : &one;
    const Index mask = scale_ ? -1 : 0;
#pragma GCC unroll 2
    for (Index e = 0; e < count; ++e) {
      const Index column = columns[e] = indices[e];
      const T value = stored[e];
      values[e] = value * scale[column & mask] + (value - value);
    }
  }

  // Puts every far column first, stored or not, and returns the number of entries.
  template <class Tile>
  FASTLIN_INLINE Index centre(const Tile& tile, Index row, Index* columns, T* values) const {
    Index size = far_count_;
    for (Index f = 0; f < far_count_; ++f) columns[f] = far_[f], values[f] = -shift_[far_[f]];
    tile.for_each(row, [&](Index column, T value) __attribute__((always_inline)) {
      if (const Index slot = slots_[column]; slot >= 0) {
        values[slot] += value;
      } else {
        columns[size] = column;
        values[size++] = value;
      }
    });
    for (Index e = 0; e < size; ++e)
      values[e] = values[e] * scale_[columns[e]] + (values[e] - values[e]);
    return size;
  }

  SparseMatrix x_;
  DType stored_;
  const T *shift_, *scale_, *offset_ = nullptr;
  T* centres_ = nullptr;                     // of a table's numbers
  Index *far_ = nullptr, *slots_ = nullptr;  // the far columns, and each column's place among them
  Index far_count_ = 0;
};

}  // namespace fastlin::cpu
