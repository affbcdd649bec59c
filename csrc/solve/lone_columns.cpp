// A smaller problem with the same optimum, for a linear model on sparse rows with no L1 penalty.
//
// Most words of a vocabulary occur in a single row, and an iteration would spend its time on their
// weights. The columns that belong to one row act only through that row's output, and the L2
// penalty makes their weights proportional to their values. So they are as good as a single column
// that holds their norm.
#include <algorithm>
#include <cmath>

#include "core/dispatch.hpp"
#include "cpu/sparse_tile.hpp"
#include "solve/subproblem.hpp"

namespace fastlin {
namespace {

// For each column, how many rows use it: 0, 1, or kShared for more.
using Uses = std::vector<std::uint8_t>;
constexpr std::uint8_t kShared = 2;

template <class T>
class LoneColumns final : public ChangeOfBasis {
 public:
  LoneColumns(const Objective& whole, const Uses& uses, Index entries, const Search& search)
      : ChangeOfBasis(whole),
        values_(entries + 1),
        columns_(entries + 1),
        offsets_(whole.data.rows().count + 1),
        places_(whole.features()),
        factors_(whole.features()) {
    // The shared columns come first. The intercepts take over the shift of the others.
    Scaling scaling;
    for (Index j = 0; j < whole.features(); ++j) {
      if (uses[j] != kShared) {
        units_.shift[j] = 0;
        continue;
      }
      places_[j] = std::ssize(scaling.shift), factors_[j] = 1;
      scaling.shift.push_back(units_.shift[j]), scaling.scale.push_back(units_.scale[j]);
    }
    const Index cols = cpu::with_rows<T>(whole.data.features().sparse, [&](const auto all) {
      return merge(all, uses, std::ssize(scaling.shift));
    });
    scaling.shift.resize(cols, 0), scaling.scale.resize(cols, 1);
    const SparseMatrix x{values_.data(), columns_.data(),          offsets_.data(),
                         DType::int32,   std::ssize(offsets_) - 1, cols,
                         offsets_.back()};
    pose({.sparse = x}, std::move(scaling), search);
  }

 private:
  // Writes the new rows, and returns their width.
  Index merge(const auto& all, const Uses& uses, Index cols) {
    const Selection rows = whole_.data.rows();
    struct Entry {
      Index column;
      T value;
    };
    std::vector<Entry> lone;  // the entries of one row that no other row shares
    for (Index i = 0, size = 0; i < rows.count; offsets_[++i] = size) {
      lone.resize(max(std::ssize(lone), all.size(rows[i])));
      // Which kind a column is follows no pattern, so every entry is written and only some count.
      Index count = 0;
      all.for_each(rows[i], [&](Index column, T value) {
        const bool shared = uses[column] == kShared;
        values_[size] = value, columns_[size] = places_[column], lone[count] = {column, value};
        size += shared, count += !shared;
      });
      const auto scaled = [&](Index k) { return lone[k].value * units_.scale[lone[k].column]; };
      double squares = 0;
      for (Index k = 0; k < count; ++k) squares += scaled(k) * scaled(k);
      if (squares == 0) continue;
      const double norm = std::sqrt(squares);
      for (Index k = 0; k < count; ++k)
        places_[lone[k].column] = cols, factors_[lone[k].column] = scaled(k) / norm;
      values_[size] = T(norm), columns_[size++] = cols++;
    }
    return cols;
  }

  void project(const Matrix& w, const Matrix& v) const override {
    for (Index j = 0; j < w.rows; ++j) {
      for (Index k = 0; k < w.cols; ++k)
        *v.at<double>(places_[j], k) += factors_[j] * *w.at<double>(j, k);
    }
  }

  void expand(const Matrix& v, const Matrix& w) const override {
    for (Index j = 0; j < w.rows; ++j) {
      for (Index k = 0; k < w.cols; ++k)
        *w.at<double>(j, k) = factors_[j] * *v.at<double>(places_[j], k);
    }
  }

  std::vector<T> values_;
  std::vector<std::int32_t> columns_, offsets_;
  // Old column j's weight is factors_[j] times that of new column places_[j].
  std::vector<std::int32_t> places_;
  std::vector<double> factors_;
};

}  // namespace

std::unique_ptr<Minimizer> lone_columns(const Objective& objective, const Search& search) {
  const SparseMatrix& x = objective.data.features().sparse;
  const bool shifts_freely = objective.settings.bias ||
                             std::ranges::count(objective.scaling.shift, 0) == objective.features();
  // Beside many more entries than weights, the weights cost little and a copy would cost much.
  const Index weights = x.cols * objective.outputs();
  if (!x || !shifts_freely || weights < 2048 || x.nonzeros > min<Index>(16 * weights, INT32_MAX))
    return nullptr;

  return with_float(objective.settings.real, [&]<class T>() -> std::unique_ptr<Minimizer> {
    const Selection rows = objective.data.rows();
    Uses uses(x.cols);
    cpu::with_rows<T>(x, [&](const auto all) {
      for (Index i = 0; i < rows.count; ++i)
        all.for_each(rows[i], [&](Index column, T) { uses[column] += uses[column] < kShared; });
    });
    const Index shared = std::ranges::count(uses, kShared), lone = std::ranges::count(uses, 1);
    if (shared == 0 || 3 * (shared + min(lone, rows.count)) > 2 * x.cols) return nullptr;
    return std::make_unique<LoneColumns<T>>(objective, uses, x.nonzeros, search);
  });
}

}  // namespace fastlin
