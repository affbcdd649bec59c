// A quadratic model on sparse rows, minimised one weight at a time (Friedman, Hastie and
// Tibshirani, 2010). It keeps the change in each row's outputs, so a weight costs as much as its
// column has entries. Anderson's extrapolation shortens the crawl along correlated columns
// (Bertrand and Massias, 2021).
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/dispatch.hpp"
#include "core/math.hpp"
#include "cpu/sparse_tile.hpp"
#include "engine/randomness.hpp"
#include "solve/cholesky.hpp"
#include "solve/quadratic_model.hpp"
#include "solve/vectors.hpp"

namespace fastlin {
namespace {

// The features in working units, and then any ones, column by column. A column that most rows store
// is centred, and so has an entry for every row. The others are left off centre by `offsets`.
template <class T>
struct Columns {
  struct Entry {
    std::int32_t row;
    T value;
  };
  std::vector<Index> starts;
  std::vector<Entry> entries;
  std::vector<double> offsets;

  std::span<const Entry> operator[](Index j) const {
    return std::span(entries).subspan(starts[j], starts[j + 1] - starts[j]);
  }

  Columns(const Objective& objective, const Scaling& units)
      : starts(objective.inputs() + 1), offsets(objective.inputs()) {
    const SparseMatrix& x = objective.data.features().sparse;
    const Selection rows = objective.data.rows();
    const auto for_each_entry = [&](const auto& visit) {
      cpu::with_rows<T>(x, [&](const auto all) {
        for (Index i = 0; i < rows.count; ++i) {
          all.for_each(rows[i], [&](Index j, T value) {
            if (value != 0) visit(i, j, value);
          });
        }
      });
    };
    std::vector<Index> next(objective.inputs());
    for_each_entry([&](Index, Index j, T) { ++next[j]; });
    std::vector<char> full(objective.inputs());
    for (Index j = 0; j < objective.inputs(); ++j) {
      if (j < x.cols) offsets[j] = units.shift[j] * units.scale[j];
      full[j] =
          j == x.cols || 2 * next[j] > rows.count || (offsets[j] != 0 && !objective.settings.bias);
      starts[j + 1] = starts[j] + (full[j] ? rows.count : next[j]);
      next[j] = starts[j];
    }
    entries.resize(starts.back());
    for (Index j = 0; j < objective.inputs(); ++j) {
      if (!full[j]) continue;
      for (Index i = 0; i < rows.count; ++i)
        entries[starts[j] + i] = {std::int32_t(i), j == x.cols ? 1 : T(-offsets[j])};
      offsets[j] = 0;
    }
    for_each_entry([&](Index i, Index j, T value) {
      entries[full[j] ? starts[j] + i : next[j]++] = {
          std::int32_t(i), T((value - full[j] * units.shift[j]) * units.scale[j])};
    });
  }
};

template <class T, bool kCoupled>
class CoordinateDescent final : public QuadraticModel<T> {
 public:
  explicit CoordinateDescent(const Evaluator<T>& evaluator)
      : evaluator_(evaluator),
        objective_(evaluator.objective()),
        columns_(objective_, evaluator.units()),
        rows_(objective_.data.rows().count),
        width_(objective_.outputs()),
        cells_(rows_ * width_),
        shared_(kCoupled ? rows_ : 0) {}

  double price() const override { return 0; }

  void build(const RowCurvatures<T>& rows, Poll) override {
    for (Index i = 0; i < rows_; ++i) {
      if (kCoupled) shared_[i].weight = rows.weights[i];
      for (Index k = 0; k < width_; ++k) {
        const T own = rows.own.empty() ? 1 : rows.own[i * width_ + k];
        cells_[k * rows_ + i].curvature = kCoupled ? own : own * rows.weights[i];
      }
    }
  }

  void minimize(const Point<T>& point, double enough, std::vector<T>& direction,
                Poll poll) override {
    choose_weights(point);
    for (Cell& cell : cells_) cell.change = 0;
    for (Shared& row : shared_) row.change = 0;

    // The model of a loss that is not quadratic is not worth solving to many digits.
    const double share = objective_.loss().quadratic ? 1e-6 : 1e-2;
    std::vector<Index> all(weights_.size()), moving;
    double gained = 0;
    for (Index round = 0; round < kMostRounds; ++round) {
      // On correlated columns a fixed order can need hundreds of times as many sweeps as a shuffled
      // one (Sun and Ye, 2021).
      Randomness{}.shuffle(all, round, 0);
      std::ranges::stable_sort(all, {}, [&](Index w) { return weights_[w].output; });
      double gain = sweep(all);
      moving.clear();
      std::ranges::copy_if(all, std::back_inserter(moving),
                           [&](Index w) { return weights_[w].value != 0; });
      gain += accelerated_sweeps(moving);
      gained += gain;
      if (!(gain * (round + 1) > max(share * gained, enough))) break;
      poll();
    }

    std::ranges::fill(direction, 0);
    for (const Weight& weight : weights_) {
      const double step = weight.value - weight.start;
      direction[weight.input * width_ + weight.output] += T(step);
      if (objective_.settings.bias)
        direction[objective_.features() * width_ + weight.output] +=
            T(step * columns_.offsets[weight.input]);
    }
  }

 private:
  static constexpr Index kMostRounds = 200, kSweeps = 5;

  struct Weight {
    Index input, output;
    double start, value, slope, curvature, l1, l2;  // the slope at the start
  };
  // For one output of one row. Under a softmax, `curvature` is the class's probability.
  struct Cell {
    T curvature, change;
  };
  // For a softmax: the row's weight, and the mean change of its outputs by their probabilities.
  struct Shared {
    T weight, change;
  };

  // Those that are off zero, or that the gradient would move off it.
  void choose_weights(const Point<T>& point) {
    weights_.clear();
    const T* intercepts = point.gradient.data() + objective_.features() * width_;
    const double least = 1e-10 * objective_.mass();
    for (Index j = 0, at = 0; j < objective_.inputs(); ++j) {
      for (Index k = 0; k < width_; ++k, ++at) {
        const double l1 = evaluator_.l1().empty() ? 0 : evaluator_.l1()[at],
                     l2 = evaluator_.l2()[at];
        const double slope = point.gradient[at] +
                             (objective_.settings.bias ? columns_.offsets[j] * intercepts[k] : 0);
        if (point.x[at] == 0 && std::abs(slope) <= 0.9 * l1) continue;
        double curvature = l2 + least;
        for (const auto [i, value] : columns_[j]) {
          const T own = cells_[k * rows_ + i].curvature;
          curvature += value * value * (kCoupled ? shared_[i].weight * own * (1 - own) : own);
        }
        weights_.push_back({j, k, point.x[at], point.x[at], slope, curvature, l1, l2 + least});
      }
    }
  }

  // Moves each weight to its own minimum, and returns about twice the gain.
  double sweep(std::span<const Index> order) {
    double gain = 0;
    for (const Index w : order) {
      Weight& weight = weights_[w];
      const Cell* cells = &cells_[weight.output * rows_];
      double slope = weight.slope + weight.l2 * (weight.value - weight.start);
      for (const auto [i, value] : columns_[weight.input]) {
        const T change =
            kCoupled ? shared_[i].weight * (cells[i].change - shared_[i].change) : cells[i].change;
        slope += value * cells[i].curvature * change;
      }
      const double unpenalized = weight.value - slope / weight.curvature;
      const double best = unpenalized - clamp_magnitude(unpenalized, weight.l1 / weight.curvature);
      gain += weight.curvature * (best - weight.value) * (best - weight.value);
      move(weight, best);
    }
    return gain;
  }

  void move(Weight& weight, double to) {
    if (to == weight.value) return;
    const T step = T(to - weight.value);
    Cell* cells = &cells_[weight.output * rows_];
    for (const auto [i, value] : columns_[weight.input]) {
      cells[i].change += step * value;
      if (kCoupled) shared_[i].change += step * value * cells[i].curvature;
    }
    weight.value = to;
  }

  double model_value() const {
    double value = 0, squares = 0;
    for (const Weight& weight : weights_) {
      const double step = weight.value - weight.start;
      value += step * (weight.slope + weight.l2 * step / 2) +
               weight.l1 * (std::abs(weight.value) - std::abs(weight.start));
    }
    for (Index k = 0; k < width_; ++k) {
      for (Index i = 0; i < rows_; ++i) {
        const Cell& cell = cells_[k * rows_ + i];
        const double change = kCoupled ? cell.change - shared_[i].change : cell.change;
        squares += (kCoupled ? shared_[i].weight : 1) * cell.curvature * change * change;
      }
    }
    return value + squares / 2;
  }

  // A few sweeps in one order, and then the mixture of their results whose mixed step is shortest.
  double accelerated_sweeps(std::span<const Index> order) {
    const Index count = std::ssize(order);
    std::vector<double> results(kSweeps * count), steps(kSweeps * count);
    double gain = 0;
    for (Index s = 0; s < kSweeps; ++s) {
      for (Index c = 0; c < count; ++c) steps[s * count + c] = weights_[order[c]].value;
      gain += sweep(order);
      for (Index c = 0; c < count; ++c) {
        const Weight& weight = weights_[order[c]];
        results[s * count + c] = weight.value;
        steps[s * count + c] = (weight.value - steps[s * count + c]) * std::sqrt(weight.curvature);
      }
    }
    double products[kSweeps][kSweeps], shares[kSweeps];
    for (Index s = 0; s < kSweeps; ++s) {
      for (Index t = 0; t < kSweeps; ++t)
        products[s][t] =
            dot(steps.data() + s * count, steps.data() + t * count, count) * (1 + 1e-10 * (s == t));
      shares[s] = 1;
    }
    if (!(products[kSweeps - 1][kSweeps - 1] > 1e-3 * products[0][0])) return gain;  // quick enough
    const Matrix system = Matrix::packed(products, DType::float64, kSweeps, kSweeps);
    cholesky(system, [] {});
    cholesky_solve(system, Matrix::packed(shares, DType::float64, 1, kSweeps));
    const double total = std::accumulate(shares, shares + kSweeps, 0.0), before = model_value();
    if (!(total > 0 && std::isfinite(total))) return gain;

    const double* last = &results[(kSweeps - 1) * count];
    for (Index c = 0; c < count; ++c) {
      double mixed = 0;
      for (Index s = 0; s < kSweeps; ++s) mixed += shares[s] / total * results[s * count + c];
      Weight& weight = weights_[order[c]];
      move(weight, weight.l1 > 0 && mixed * last[c] <= 0 ? 0 : mixed);
    }
    if (const double after = model_value(); after < before) return gain + 2 * (before - after);
    for (Index c = 0; c < count; ++c) move(weights_[order[c]], last[c]);
    return gain;
  }

  const Evaluator<T>& evaluator_;
  const Objective& objective_;
  Columns<T> columns_;
  Index rows_, width_;
  std::vector<Cell> cells_;  // an output at a time
  std::vector<Shared> shared_;
  std::vector<Weight> weights_;
};

}  // namespace

bool suits_coordinate_descent(const Objective& objective) {
  return objective.penalty.l1 > 0 && objective.ranks.size == 1 &&
         objective.data.features().sparse && objective.data.rows().count <= INT32_MAX;
}

template <class T>
std::unique_ptr<QuadraticModel<T>> coordinate_descent(const Evaluator<T>& evaluator) {
  if (evaluator.objective().couples_outputs())
    return std::make_unique<CoordinateDescent<T, true>>(evaluator);
  return std::make_unique<CoordinateDescent<T, false>>(evaluator);
}

template std::unique_ptr<QuadraticModel<float>> coordinate_descent(const Evaluator<float>&);
template std::unique_ptr<QuadraticModel<double>> coordinate_descent(const Evaluator<double>&);

}  // namespace fastlin
