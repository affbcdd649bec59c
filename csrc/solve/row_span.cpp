// A smaller problem with the same optimum, for a linear model with an L2 penalty on fewer rows than
// features, such as a few embeddings for each class.
//
// Weights at right angles to every row change no output, so the penalty sets them to 0. If the
// rows' own Gram matrix is ZZᵀ = UᵀU, the others are W = ZᵀU⁻¹V, with ‖W‖ = ‖V‖ and ZW = UᵀV. So Uᵀ
// can stand in for the features (Chapelle, 2007).
#include <algorithm>

#include "cpu/host.hpp"
#include "solve/cholesky.hpp"
#include "solve/design.hpp"
#include "solve/host_matrix.hpp"
#include "solve/prices.hpp"
#include "solve/subproblem.hpp"

namespace fastlin {
namespace {

// A few times the rounding in ZZᵀ. Added to its diagonal, it makes dependent rows independent.
double jitter(const Objective& objective, const Scaling& units) {
  double mean_square = 0;
  for (Index j = 0; j < objective.features(); ++j)
    mean_square += objective.moments.mean_square(j, units);
  return 0x1p-50 * mean_square * objective.data.rows().count;
}

Scaling centred_units(const Objective& objective) {
  return {objective.settings.bias ? objective.moments.mean : objective.scaling.shift,
          objective.scaling.scale};
}

class RowSpan final : public ChangeOfBasis {
 public:
  RowSpan(const Objective& whole, const Search& search)
      : ChangeOfBasis(whole),
        rows_(whole.data.rows().count),
        z_(DType::float64, rows_, whole.features()),
        u_(DType::float64, rows_, rows_),
        features_(whole.settings.real, rows_, rows_) {
    units_ = centred_units(whole);
    Design::of(whole.data, {DType::float64, units_})->expand(whole.data.rows(), z_, search.poll);
    row_gram(z_, u_, search.poll);
    const double added = jitter(whole, units_);
    for (Index i = 0; i < rows_; ++i) *u_.at<double>(i, i) += added;
    cholesky(u_, search.poll);
    for (Index i = 0; i < rows_; ++i) std::fill_n(u_.at<double>(i), i, 0);
    cpu::device().convert({u_.transposed(), features_});
    pose({features_}, Scaling::identity(rows_), search);
  }

 private:
  // Both go by way of U⁻¹ = (UᵀU)⁻¹Uᵀ, on a row for each output.
  void project(const Matrix& w, const Matrix& v) const override {
    const HostMatrix mixtures(DType::float64, w.cols, rows_);
    cpu::device().matmul({w.transposed(), z_.transposed(), mixtures});
    cholesky_solve(u_, mixtures);
    cpu::device().matmul({u_, mixtures.transposed(), v});
  }

  void expand(const Matrix& v, const Matrix& w) const override {
    const HostMatrix mixtures(DType::float64, w.cols, rows_);
    cpu::device().matmul({v.transposed(), u_, mixtures});
    cholesky_solve(u_, mixtures);
    cpu::device().matmul({z_.transposed(), mixtures.transposed(), w});
  }

  Index rows_;
  HostMatrix z_, u_, features_;
};

}  // namespace

std::unique_ptr<Minimizer> row_span(const Objective& objective, const Search& search) {
  constexpr double kMostValues = 1 << 25;  // in the float64 copy of the rows
  constexpr double kUsualIterations = 60;  // that the whole problem would take
  const double rows = objective.data.rows().count, features = objective.features();
  if (rows < 2 || 2 * rows > features || rows * features > kMostValues) return nullptr;
  // Half of ZZᵀ and its factor, in float64 at half speed, and the copy itself.
  const double price = rows * (rows * (features + rows) + 100 * features);
  if (price > kUsualIterations * search.fits * Prices(objective).iteration) return nullptr;
  // The jitter acts as a private feature for each row, which the penalty must outweigh by far.
  const double ridge = objective.penalty.l2 / objective.mass() * rows;
  const double added = jitter(objective, centred_units(objective));
  if (!(added > 0 && added <= max(search.tol, 1e-6) / 10 * ridge)) return nullptr;
  return std::make_unique<RowSpan>(objective, search);
}

}  // namespace fastlin
