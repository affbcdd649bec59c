#include "solve/compaction.hpp"

#include <cmath>
#include <stdexcept>

#include "core/dispatch.hpp"

namespace fastlin {
namespace {

// Which kind a column is follows no pattern, so the loops write every entry and count only some.
template <class T, class I>
std::optional<Compaction> compact(const Csr& x, Selection rows, const double* scale) {
  const I* offsets = static_cast<const I*>(x.offsets);
  const I* columns = static_cast<const I*>(x.columns);
  const T* values = static_cast<const T*>(x.values);

  const std::uint8_t shared = scale ? 2 : 1;
  std::vector<std::uint8_t> uses(x.cols);
  Index entries = 0, longest = 0;
  for (Index i = 0; i < rows.count; ++i) {
    const Range row{offsets[rows[i]], offsets[rows[i] + 1]};
    for (Index e = row.begin; e < row.end; ++e) uses[columns[e]] += uses[columns[e]] < shared;
    entries += row.size();
    longest = max(longest, row.size());
  }
  Index kept = 0, used = 0;
  for (const std::uint8_t count : uses) kept += count == shared, used += count > 0;
  if (kept == 0 || 3 * (kept + min(used - kept, rows.count)) > 2 * x.cols) return {};
  // Beside many more entries than columns, the columns cost little and a copy would cost much.
  if (entries > min<Index>(16 * x.cols, INT32_MAX)) return {};

  Compaction result{.values = std::vector<double>(entries),
                    .columns = std::vector<std::int32_t>(entries),
                    .offsets = std::vector<std::int32_t>(rows.count + 1),
                    .kept = std::vector<Index>(kept + 1),
                    .targets = std::vector<Index>(x.cols),
                    .factors = std::vector<double>(x.cols)};
  for (Index j = 0, next = 0; j < x.cols; ++j) {
    const bool keeps = uses[j] == shared;
    result.kept[next] = j;
    result.targets[j] = keeps * next;
    result.factors[j] = keeps;
    next += keeps;
  }
  result.kept.pop_back();
  result.cols = kept;

  std::vector<Index> lone(longest);  // the entries of one row that no other row shares
  for (Index i = 0, size = 0; i < rows.count; result.offsets[++i] = size) {
    Index count = 0;
    for (Index e = offsets[rows[i]], end = offsets[rows[i] + 1]; e < end; ++e) {
      const bool keeps = uses[columns[e]] == shared;
      result.values[size] = values[e];
      result.columns[size] = result.targets[columns[e]];
      lone[count] = e;
      size += keeps;
      count += !keeps;
    }
    const auto scaled = [&](Index k) { return values[lone[k]] * scale[columns[lone[k]]]; };
    double squares = 0;
    for (Index k = 0; k < count; ++k) squares += scaled(k) * scaled(k);
    if (squares == 0) continue;
    const double norm = std::sqrt(squares);
    for (Index k = 0; k < count; ++k) {
      result.targets[columns[lone[k]]] = result.cols;
      result.factors[columns[lone[k]]] = scaled(k) / norm;
    }
    result.values[size] = norm;
    result.columns[size++] = result.cols++;
  }
  result.values.resize(result.offsets.back());
  result.columns.resize(result.offsets.back());
  return result;
}

}  // namespace

std::optional<Compaction> compact_columns(const Dataset& data, const double* scale) {
  const Csr& x = data.features().sparse;
  if (!x) return {};
  return with_float(data.real(), [&]<class T>() {
    return with_index(x.index_type,
                      [&]<class I>() { return compact<T, I>(x, data.rows(), scale); });
  });
}

void take_columns(const Dataset& data, std::span<const Index> columns, const Matrix& to) {
  const Matrix x = data.features().dense;
  if (!x || !data.device().is_host()) throw std::invalid_argument("X must be dense, on the host");
  for (const Index j : columns) {
    if (j < 0 || j >= x.cols) throw std::out_of_range("X has no such column");
  }
  with_any(x.dtype, [&]<class S>() {
    std::vector<S> picked(columns.size());
    const Matrix row = Matrix::packed(picked.data(), x.dtype, 1, to.cols);
    for (Index i = 0; i < to.rows; ++i) {
      for (Index c = 0; c < to.cols; ++c) picked[c] = *x.at<S>(data.rows()[i], columns[c]);
      data.device().gather({row, Selection::all(1), {}, to.row_range({i, i + 1})});
    }
  });
}

bool repeats_entries(const Csr& x) {
  return x && with_index(x.index_type, [&]<class I>() {
           const I* offsets = static_cast<const I*>(x.offsets);
           const I* columns = static_cast<const I*>(x.columns);
           std::vector<I> last_entry(x.cols, -1);
           for (Index i = 0; i < x.rows; ++i) {
             for (I e = offsets[i]; e < offsets[i + 1]; ++e) {
               if (last_entry[columns[e]] >= offsets[i]) return true;
               last_entry[columns[e]] = e;
             }
           }
           return false;
         });
}

}  // namespace fastlin
