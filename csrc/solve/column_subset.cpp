#include "solve/column_subset.hpp"

#include "core/dispatch.hpp"
#include "cpu/sparse_tile.hpp"
#include "cpu/threads.hpp"

namespace fastlin {

ColumnSubset::ColumnSubset(const Dataset& data, std::span<const Index> columns, Poll poll) {
  data.features().sparse ? copy_sparse(data, columns) : copy_dense(data, columns, poll);
}

void ColumnSubset::copy_dense(const Dataset& data, std::span<const Index> columns, Poll poll) {
  const Matrix& x = data.features().dense;
  const Selection rows = data.rows();
  values_ = {x.dtype, rows.count, std::ssize(columns)};
  view_ = {values_};
  // In tiles, so that either order of X is read a cache line at a time.
  constexpr Index kTile = 32;
  const Index size = max((Index{1} << 24) / values_.cols, kTile);
  for (Index begin = 0; begin < rows.count; begin += size) {
    const Index count = min(size, rows.count - begin);
    cpu::parallel_for(count, kTile, 4.0 * count * values_.cols, [&](Range mine) {
      with_any(x.dtype, [&]<class S>() {
        const Index width = x.col_stride == 1 ? values_.cols : kTile;
        for (Index top = begin + mine.begin, end = begin + mine.end; top < end; top += kTile) {
          for (Index left = 0; left < values_.cols; left += width) {
            for (Index i = top; i < min(top + kTile, end); ++i) {
              const S* row = x.at<S>(rows[i]);
              S* to = values_.at<S>(i);
              for (Index c = left, right = min(left + width, values_.cols); c < right; ++c)
                to[c] = row[columns[c] * x.col_stride];
            }
          }
        }
      });
    });
    poll();
  }
}

void ColumnSubset::copy_sparse(const Dataset& data, std::span<const Index> chosen) {
  const SparseMatrix& x = data.features().sparse;
  const Selection rows = data.rows();
  // Room for all the entries, of which only the pages that are written take memory.
  values_ = {data.real(), x.nonzeros + 1, 1};
  columns_ = {x.index_type, x.nonzeros + 1, 1};
  offsets_ = {x.index_type, rows.count + 1, 1};
  with_float(data.real(), [&]<class T>() {
    with_index(x.index_type, [&]<class I>() {
      std::vector<I> places(x.cols, -1);
      for (I place = 0; const Index j : chosen) places[j] = place++;
      T* const new_values = values_.at<T>();
      I *const new_columns = columns_.at<I>(), size = *offsets_.at<I>(0) = 0;
      cpu::with_rows<T>(x, [&](const auto all) {
        for (Index i = 0; i < rows.count; *offsets_.at<I>(++i) = size) {
          // Which columns are kept follows no pattern, so every entry is written and only some
          // count.
          all.for_each(rows[i], [&](Index column, T value) {
            new_values[size] = value;
            size += (new_columns[size] = places[column]) >= 0;
          });
        }
      });
      view_.sparse = {values_.data, columns_.data,      offsets_.data, x.index_type,
                      rows.count,   std::ssize(chosen), size};
    });
  });
}

}  // namespace fastlin
