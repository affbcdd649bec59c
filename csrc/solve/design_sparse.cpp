// Sparse rows are always on the host, and these sums cost little, so they stay there, in float64.
// A row of [A Y] is its entries e, less the offset u that all rows share.
#include <algorithm>
#include <span>
#include <vector>

#include "core/dispatch.hpp"
#include "cpu/host.hpp"
#include "cpu/sparse_rows.hpp"
#include "cpu/threads.hpp"
#include "solve/design.hpp"
#include "solve/sparse_products.hpp"
#include "solve/vectors.hpp"

namespace fastlin {
namespace {

using Values = std::vector<double>;

constexpr Index kApart = 8;  // values, which keep two workers' arrays off one cache line

double value_at(const Matrix& matrix, Index row, Index col = 0) {
  return with_float(matrix.dtype, [&]<class T>() -> double { return *matrix.at<T>(row, col); });
}

Values widened(const void* from, DType dtype, Index count) {
  return with_float(dtype, [&]<class T>() {
    return Values(static_cast<const T*>(from), static_cast<const T*>(from) + count);
  });
}

void store(const Values& values, const Matrix& to) {
  with_float(to.dtype, [&]<class T>() { std::ranges::copy(values, to.at<T>()); });
}

class SparseDesign final : public Design {
 public:
  SparseDesign(Dataset& data, const Settings& settings)
      : Design(data, settings), shift_(settings.scaling.shift), scale_(settings.scaling.scale) {}

  bool gains_from_float32() const override { return false; }

  // Σ w (e - u)(e - u)ᵀ = Σ w e eᵀ - u mᵀ - (m - u Σ w) uᵀ, where m = Σ w e.
  void gram(const Sample& sample, const Matrix& result, double* squares, Poll poll) override {
    const Index n = cols(), one = features_;
    const Reader reader(*this);
    const SparseProducts products({reader.x,
                                   features_,
                                   prices(data_, 1).values,
                                   data_.targets().values.col_range({0, targets_}),
                                   {shift_.data() + features_, scale_.data() + features_}},
                                  sample, poll);
    // The products always have a column of ones, which the design may lack.
    const auto place = [&](Index k) { return k + (k >= one && !ones_); };
    Values m(n);
    for (Index k = 0; k < n; ++k) m[k] = products(one, place(k));
    for (Index k = inputs(); k < n; ++k) squares[k - inputs()] = products(place(k), place(k));
    const double total = products(one, one);
    const Values& u = reader.offset;
    with_float(real_, [&]<class T>() {
      constexpr Index kTile = 64;  // so that the transposed reads stay in cache
      for (Index top = 0; top < inputs(); top += kTile) {
        for (Index left = 0; left < n; left += kTile) {
          for (Index j = top; j < min(top + kTile, inputs()); ++j) {
            const double rest = m[j] - total * u[j];
            for (Index k = left; k < min(left + kTile, n); ++k)
              *result.at<T>(j, k) = T(products(j, place(k)) - u[j] * m[k] - rest * u[k]);
          }
        }
        poll();
      }
    });
  }

  void product(const Sample& sample, const Matrix& v, const Matrix& cross, const Matrix& square,
               Poll poll) override {
    const Index width = v.cols;
    const auto add_products = [width](double weight, const double* p, double* squares) {
      for (Index k = 0; k < width; ++k) add_scaled(squares + k * width, weight * p[k], p, width);
    };
    store(multiply(sample, v, false, cross, width * width, poll, add_products), square);
  }

  void residuals(const Sample& sample, const Matrix& v, const Matrix& cross, double* squares,
                 Poll poll) override {
    const auto add_squares = [this](double weight, const double* r, double* sums) {
      for (Index k = 0; k < targets_; ++k) sums[k] += weight * r[k] * r[k];
    };
    std::ranges::copy(multiply(sample, v, true, cross, targets_, poll, add_squares), squares);
  }

  void expand(Selection rows, const Matrix& result, Poll poll) override {
    const Reader reader(*this);
    Values values(cols());
    reader.for_each(rows, [&](Index i, const Entries& row) {
      std::ranges::transform(reader.offset, values.begin(), std::negate{});
      for (const auto [j, value] : row) values[j] += value;
      store(values, result.row_range({i, i + 1}));
      poll();
    });
  }

  void squared_norms(Selection rows, const Matrix& result, Poll) override {
    const Reader reader(*this);
    const Values& u = reader.offset;
    Values norms(rows.count, dot(u.data(), u.data(), features_));
    reader.for_each(rows, [&](Index i, const Entries& row) {
      for (const auto [j, value] : row) norms[i] += value * (value - 2 * u[j]);
    });
    store(norms, result);
  }

 private:
  struct Entry {
    Index column;
    double value;
  };
  using Entries = std::span<const Entry>;

  // Lives within one call, since its memory is the calling thread's.
  struct Reader {
    explicit Reader(const SparseDesign& design)
        : design(design),
          x(design.data_.features().sparse, design.data_.real(),
            {design.shift_.data(), design.scale_.data()}, scratch),
          offset(design.cols()) {
      if (x.offset()) std::copy_n(x.offset(), design.features_, offset.begin());
    }

    // Calls body(position within `rows`, the row's entries).
    template <class Body>
    void for_each(Selection rows, const Body& body) const {
      constexpr Index kTileRows = 128;
      const Index first_target = design.cols() - design.targets_;
      for (Index begin = 0; begin < rows.count; begin += kTileRows) {
        cpu::Scratch staged;
        const auto tile = x.stage(rows.window(begin, kTileRows), staged);
        // The whole tile is written first. A column that is read straight after it was stored
        // holds up every sum that it addresses.
        const Index extra = design.ones_ + design.targets_;
        Entry* const entries = staged.take<Entry>(tile.starts[tile.rows] + tile.rows * extra);
        const auto start = [&](Index i) { return entries + tile.starts[i] + i * extra; };
        for (Index i = 0; i < tile.rows; ++i) {
          Entry* end = start(i);
          for (Index e = tile.starts[i]; e < tile.starts[i + 1]; ++e)
            *end++ = {tile.columns[e], tile.values[e]};
          if (design.ones_) *end++ = {design.features_, 1};
          for (Index t = 0; t < design.targets_; ++t) {
            const double y = value_at(design.data_.targets().values, rows[begin + i], t);
            const Index at = design.features_ + t;
            *end++ = {first_target + t, (y - design.shift_[at]) * design.scale_[at]};
          }
        }
        for (Index i = 0; i < tile.rows; ++i) body(begin + i, Entries(start(i), start(i + 1)));
      }
    }

    const SparseDesign& design;
    cpu::Scratch scratch;
    cpu::SparseRows<double> x;
    Values offset;
  };

  // cross = AᵀWP, where P = A·V, less Y if asked. Returns the `count` sums that
  // visit(weight, row of P, sums) adds to for each row.
  template <class Visit>
  Values multiply(const Sample& sample, const Matrix& v, bool less_targets, const Matrix& cross,
                  Index count, Poll poll, const Visit& visit) const {
    const Index width = v.cols;
    const Values factors = widened(v.data, real_, v.size());
    const Reader reader(*this);
    const Values& u = reader.offset;
    Values common(width);
    for (Index j = 0; j < features_; ++j)
      add_scaled(common.data(), -u[j], &factors[j * width], width);

    // Each worker's sums: AᵀWP without the offset, then the rows of WP, then the visitor's.
    const double cycles = (prices(data_, 1).values + 2) * (8 + width) + count;
    const Index size = max<Index>(Index(1e8 / cycles), 16), length = v.size() + width + count;
    const double work = min(size, sample.rows.count) * cycles;
    std::vector<Values> parts(min<Index>(cpu::threads_for(work), 1 + Index(work / (16 * length))));
    for (Index begin = 0; begin < sample.rows.count; begin += size) {
      const Selection window = sample.rows.window(begin, size);
      cpu::run_team(int(parts.size()), [&](const Worker& worker) {
        parts[worker.index].resize(length + kApart);
        double *crosses = parts[worker.index].data(), *totals = crosses + v.size();
        const Range mine = worker.share(window.count);
        Values outputs(width + kApart);
        const auto add_rows = [&](auto width) {
          double* const p = outputs.data();
          reader.for_each(window.part(mine), [&](Index i, const Entries& row) {
            const double weight = weight_of(sample, begin + mine.begin + i);
            const auto a = row.first(row.size() - targets_);
            if (width == 1) {  // in a register
              double sum = common[0];
              for (const auto [j, value] : a) sum += value * factors[j];
              *p = sum;
            } else {
              std::ranges::copy(common, p);
              for (const auto [j, value] : a) add_scaled(p, value, &factors[j * width], width);
            }
            for (Index k = 0; less_targets && k < width; ++k) p[k] -= row[a.size() + k].value;
            for (const auto [j, value] : a)
              add_scaled(crosses + j * width, weight * value, p, width);
            add_scaled(totals, weight, p, width);
            visit(weight, p, totals + width);
          });
        };
        width == 1 ? add_rows(std::integral_constant<Index, 1>{}) : add_rows(width);
      });
      poll();
    }

    Values sums(length);
    for (const Values& part : parts)
      add_scaled(sums.data(), 1.0, part.data(), part.empty() ? 0 : length);
    for (Index j = 0; j < features_; ++j)
      add_scaled(&sums[j * width], -u[j], &sums[v.size()], width);
    const Values visited(sums.end() - count, sums.end());
    sums.resize(v.size());
    store(sums, cross);
    return visited;
  }

  static double weight_of(const Sample& sample, Index i) {
    return sample.weights ? value_at(sample.weights, i) : 1;
  }

  Values shift_, scale_;
};

}  // namespace

std::unique_ptr<Design> Design::sparse(Dataset& data, const Settings& settings) {
  return std::make_unique<SparseDesign>(data, settings);
}

}  // namespace fastlin
