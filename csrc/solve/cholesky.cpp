// Recursive halving leaves nearly all of the work to matrix products.
#include "solve/cholesky.hpp"

#include <cmath>
#include <limits>
#include <vector>

#include "core/dispatch.hpp"
#include "cpu/host.hpp"
#include "cpu/scratch.hpp"
#include "cpu/threads.hpp"
#include "solve/vectors.hpp"

namespace fastlin {
namespace {

struct Halves {
  Range first, second;
};

Halves halve(Range range) {
  const Index middle = range.begin + round_up(range.size() / 2, 8);
  return {{range.begin, middle}, {middle, range.end}};
}

template <class T>
class Factorization {
 public:
  Factorization(const Matrix& a, Poll poll) : a_(a), poll_(poll), diagonal_(a.rows) {
    for (Index i = 0; i < a.rows; ++i) diagonal_[i] = *a.at<T>(i, i);
    factor({0, a.rows});
  }

  double least_ratio = 1;

 private:
  // Finishes `rows`, from which all earlier rows have been eliminated.
  void factor(Range rows) {
    if (rows.size() <= 8) return eliminate(rows);
    const auto [done, rest] = halve(rows);
    factor(done);
    constexpr Index kStrip = 96;
    for (Index first = rest.begin; first < rest.end; first += kStrip) {
      const Range strip{first, min(first + kStrip, rest.end)}, cols{first, a_.cols};
      subtract_product(a_.row_range(done).col_range(strip).transposed(),
                       a_.row_range(done).col_range(cols), a_.row_range(strip).col_range(cols));
      poll_();
    }
    factor(rest);
  }

  void eliminate(Range rows) {
    for (Index i = rows.begin; i < rows.end; ++i) {
      T* row = a_.at<T>(i, i);
      const Index count = a_.cols - i;
      for (Index k = rows.begin; k < i; ++k)
        add_scaled(row, -*a_.at<T>(k, i), a_.at<T>(k, i), count);
      const T ratio = row[0] / diagonal_[i];
      const bool sound = ratio > 4 * std::numeric_limits<T>::epsilon();
      least_ratio = min<double>(least_ratio, sound ? ratio : 0);
      const T root = std::sqrt(sound ? row[0] : (diagonal_[i] > 0 ? diagonal_[i] : 1));
      const T factor = sound ? 1 / root : 0;
      for (Index j = 1; j < count; ++j) row[j] *= factor;
      row[0] = root;
    }
  }

  Matrix a_;
  Poll poll_;
  std::vector<T> diagonal_;
};

// For one right-hand side, a matrix product would gain nothing; for many, even a small one does.
bool is_leaf(const Matrix& rows, Range unknowns) {
  return rows.rows == 1 || unknowns.size() <= (rows.rows < 32 ? 32 : 8);
}

template <class T>
void solve_transposed(const Matrix& u, const Matrix& rows, Range unknowns) {
  if (!is_leaf(rows, unknowns)) {
    const auto [early, late] = halve(unknowns);
    solve_transposed<T>(u, rows, early);
    subtract_product(rows.col_range(early), u.row_range(early).col_range(late),
                     rows.col_range(late));
    return solve_transposed<T>(u, rows, late);
  }
  // Each unknown waits for the one before it, but the rows do not wait for each other.
  for (Index i = unknowns.begin; i < unknowns.end; ++i) {
    for (Index r = 0; r < rows.rows; ++r) {
      T* x = rows.at<T>(r);
      x[i] /= *u.at<T>(i, i);
      add_scaled(x + i + 1, -x[i], u.at<T>(i, i + 1), unknowns.end - i - 1);
    }
  }
}

template <class T>
void solve_upright(const Matrix& u, const Matrix& rows, Range unknowns) {
  if (!is_leaf(rows, unknowns)) {
    const auto [early, late] = halve(unknowns);
    solve_upright<T>(u, rows, late);
    subtract_product(rows.col_range(late), u.row_range(early).col_range(late).transposed(),
                     rows.col_range(early));
    return solve_upright<T>(u, rows, early);
  }
  for (Index i = unknowns.end - 1; i >= unknowns.begin; --i) {
    for (Index r = 0; r < rows.rows; ++r) {
      T* x = rows.at<T>(r);
      x[i] = (x[i] - dot(u.at<T>(i, i + 1), x + i + 1, unknowns.end - i - 1)) / *u.at<T>(i, i);
    }
  }
}

}  // namespace

void subtract_product(const Matrix& a, const Matrix& b, const Matrix& c) {
  with_float(a.dtype, [&]<class T>() {
    cpu::Scratch scratch;
    const Matrix negated = Matrix::packed(scratch.take<T>(a.size()), a.dtype, a.rows, a.cols);
    cpu::device().convert({a, negated});
    T* values = negated.at<T>();
    for (Index i = 0; i < a.size(); ++i) values[i] = -values[i];
    cpu::device().matmul({negated, b, c, true});
  });
}

void forward_solve(const Matrix& u, const Matrix& rows) {
  with_float(u.dtype, [&]<class T>() { solve_transposed<T>(u, rows, {0, u.rows}); });
}

void mirror(const Matrix& a) {
  constexpr Index kStrip = 32;
  for (Index first = 0; first < a.rows; first += kStrip) {
    const Range strip{first, min(first + kStrip, a.rows)}, above{0, first};
    if (first > 0)
      cpu::device().convert(
          {a.row_range(above).col_range(strip).transposed(), a.row_range(strip).col_range(above)});
    with_float(a.dtype, [&]<class T>() {
      for (Index i = first; i < strip.end; ++i) {
        for (Index j = first; j < i; ++j) *a.at<T>(i, j) = *a.at<T>(j, i);
      }
    });
  }
}

double cholesky(const Matrix& a, Poll poll) {
  return with_float(a.dtype, [&]<class T>() { return Factorization<T>(a, poll).least_ratio; });
}

void cholesky_solve(const Matrix& u, const Matrix& rows) {
  constexpr Index kBand = 256;  // rows that stay cached from one unknown to the next
  const double cycles = rows.rows > kBand ? rows.size() * (u.rows / 4.0 + 30) : 0;
  cpu::parallel_for(rows.rows, 1, cycles, [&](Range mine) {
    for (Index first = mine.begin; first < mine.end; first += kBand) {
      const Matrix band = rows.row_range({first, min(first + kBand, mine.end)});
      with_float(u.dtype, [&]<class T>() {
        solve_transposed<T>(u, band, {0, u.rows});
        solve_upright<T>(u, band, {0, u.rows});
      });
    }
  });
}

}  // namespace fastlin
