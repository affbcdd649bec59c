#include "solve/preconditioner.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "cpu/host.hpp"
#include "solve/cholesky.hpp"

namespace fastlin {
namespace {

// Least squares on no more rows than features has many solutions. Steps that are mixtures of the
// rows lead to the one of least norm, as the closed form does, and they are such mixtures if the
// estimate treats all of the penalised weights alike.
bool has_many_solutions(const Objective& objective, const Prices& prices) {
  const bool unpenalized = objective.penalty.l1 == 0 && objective.penalty.l2 == 0;
  if (!(objective.is_linear() && objective.loss().quadratic && unpenalized)) return false;
  const auto weights = weights_of<double>(objective.data, objective.data.rows());
  const double idle = objective.ranks.total(double(std::ranges::count(weights, 0)));
  return prices.rows - idle < objective.inputs();
}

Refresh::Level highest_level(const Objective& objective) {
  if (!objective.is_linear()) return Refresh::diagonal;
  const bool outputs_curve_alike =
      objective.loss().quadratic || objective.outputs() <= 1 + objective.couples_outputs();
  return outputs_curve_alike ? Refresh::shared : Refresh::separate;
}

// Keeps about `count` of the rows, with weights that make their sum an estimate of all the rows'.
// Each row above a quantum of weight is kept, and one of the others for each quantum that they
// total. Returns the quantum.
template <class T>
double thin_out(std::vector<Index>& rows, std::vector<T>& weights, double count) {
  const double total = std::reduce(weights.begin(), weights.end(), 0.0);
  if (double(rows.size()) <= count || !(total > 0)) return 0;
  double quantum = total / count;
  for (int round = 0; round < 4; ++round) {  // heavy rows leave picks over for the light ones
    const double heavy =
        std::ranges::count_if(weights, [=](T weight) { return weight >= quantum; });
    const double light =
        std::transform_reduce(weights.begin(), weights.end(), 0.0, std::plus{},
                              [=](T weight) { return weight * (weight < quantum); });
    const double previous = quantum;
    quantum = max(light / max(count - heavy, 1.0), 1e-3 * quantum);
    if (quantum > 0.8 * previous) break;
  }
  std::size_t kept = 0;
  double gathered = quantum / 2;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    gathered += min<double>(weights[i], quantum);
    if (gathered < quantum) continue;
    gathered -= quantum;
    rows[kept] = rows[i];
    weights[kept++] = max(weights[i], T(quantum));
  }
  rows.resize(kept), weights.resize(kept);
  return quantum;
}

// A strip at a time stays in cache, and spares MPI a buffer as large as the whole.
template <class T>
void sum_upper_triangle(const Matrix& square, const Ranks& ranks) {
  constexpr Index kStrip = 64;
  std::vector<T> packed(ranks.size > 1 ? kStrip * square.cols : 0);
  for (Index first = 0; ranks.size > 1 && first < square.rows; first += kStrip) {
    const Matrix strip =
        square.row_range({first, min(first + kStrip, square.rows)}).col_range({first, square.cols});
    const Matrix copy = Matrix::packed(packed.data(), kDType<T>, strip.rows, strip.cols);
    cpu::device().convert({strip, copy});
    ranks.sum(copy);
    cpu::device().convert({copy, strip});
  }
}

}  // namespace

template <class T>
Preconditioner<T>::Preconditioner(const Evaluator<T>& evaluator, const Prices& prices)
    : evaluator_(evaluator),
      objective_(evaluator.objective()),
      prices_(prices),
      seeks_least_norm_(has_many_solutions(objective_, prices)),
      refresh_(objective_, prices,
               seeks_least_norm_ ? Refresh::diagonal : highest_level(objective_)) {}

template <class T>
bool Preconditioner<T>::update(const Refresh::Progress& progress, Poll poll) {
  const std::optional<Refresh::Level> level = refresh_.due(progress);
  if (level == Refresh::diagonal) {
    const Index count = objective_.couples_outputs() ? 1 : objective_.outputs();
    build_diagonal(sample_curvatures(512, count, poll).totals);
  } else if (level) {
    build_blocks(*level, poll);
  }
  return level && level != Refresh::diagonal;
}

template <class T>
void Preconditioner<T>::use_bound() {
  const double bound = objective_.max_curvature();
  seeks_least_norm_ = false;
  build_diagonal({objective_.mass() * (std::isfinite(bound) ? bound : max(curvature_, 1.0))});
  refresh_.invalidate();
}

template <class T>
auto Preconditioner<T>::sample_curvatures(double pool_size, Index count, Poll poll) -> Curvatures {
  Dataset& data = objective_.data;
  Curvatures result{RowSample(data.rows(), pool_size / prices_.rows)};
  const std::vector<double> stands_for = result.pool.include(heavy_rows_);
  const Selection rows = result.pool.rows();
  const auto weights = [&](double factor) {
    std::vector<T> values = weights_of<T>(data, rows, objective_.loss_scale * factor);
    for (Index i = 0; i < rows.count; ++i) values[i] *= T(stands_for[i]);
    return values;
  };

  if (objective_.loss().quadratic || !objective_.is_linear()) {
    // A network's curvature is left for the secants to find.
    const double constant = objective_.is_linear() ? objective_.max_curvature() : 2;
    result.shares = {weights(constant)};
  } else {
    const Index width = objective_.outputs(), group = width / count;
    std::vector<T> curvatures = outputs_of<T>(evaluator_.model(), data, rows, poll);
    replace_with_curvatures(objective_.settings.criterion, data, rows, curvatures);
    // When the outputs keep a sum of zero, one class gains what the others lose.
    const double boost = evaluator_.is_centred() ? width / max(width - 1.0, 1.0) : 1;
    result.shares.assign(count, weights(boost / group));
    for (Index i = 0; i < rows.count; ++i) {
      for (Index k = 0; k < count; ++k) {
        const T* first = &curvatures[i * width + k * group];
        result.shares[k][i] *= std::reduce(first, first + group);
      }
    }
  }

  for (const std::vector<T>& shares : result.shares)
    result.totals.push_back(std::reduce(shares.begin(), shares.end(), 0.0));
  objective_.ranks.sum(result.totals);
  for (double& total : result.totals) total = max(total, 1e-12 * objective_.mass());
  curvature_ = std::ranges::max(result.totals) / objective_.mass();
  return result;
}

template <class T>
void Preconditioner<T>::build_diagonal(const std::vector<double>& totals) {
  const Scaling &units = evaluator_.units(), &own = objective_.scaling;
  const Index features = objective_.features(), width = objective_.outputs();
  std::vector<double> squares(objective_.inputs(), 1);
  for (Index j = 0; j < features; ++j) squares[j] = objective_.moments.mean_square(j, units) + 1e-9;
  if (seeks_least_norm_) {
    const auto ratio = [&](Index j) { return std::pow(units.scale[j] / own.scale[j], 2); };
    double sum = 0, count = 0;
    for (Index j = 0; j < features; ++j) {
      if (units.scale[j] != 0) sum += squares[j] / ratio(j), ++count;
    }
    for (Index j = 0; j < features; ++j) {
      if (units.scale[j] != 0) squares[j] = ratio(j) * sum / count;
    }
  }

  diagonal_ = evaluator_.l2();
  if (objective_.is_linear()) {
    const Index stride = totals.size() > 1;
    for (Index j = 0; j < objective_.inputs(); ++j) {
      for (Index k = 0; k < width; ++k)
        diagonal_[j * width + k] += T(squares[j] * totals[k * stride]);
    }
  } else {
    for (T& value : diagonal_) value += T(totals[0]);
  }
  inverse_diagonal_ = diagonal_;
  for (T& value : inverse_diagonal_) value = 1 / value;
  hessian_ = {diagonal_.data(), inverse_diagonal_.data()};
}

template <class T>
void Preconditioner<T>::build_blocks(Refresh::Level level, Poll poll) {
  const Index count = refresh_.block_count(level), inputs = objective_.inputs();
  const Ranks& ranks = objective_.ranks;
  if (!design_)
    design_ =
        Design::of(objective_.data, {kDType<T>, evaluator_.units(), objective_.settings.bias});
  blocks_.reserve(cpu::device(), count * inputs * inputs, sizeof(T));
  hessian_ = {.blocks = blocks_.data<T>(),
              .block_count = count,
              .inputs = inputs,
              .outputs = objective_.outputs(),
              .centred = evaluator_.is_centred() && count > 1};

  // At the start all rows curve alike, so a larger pool would have nothing to choose from.
  const double size = refresh_.sample_size(level);
  const double choice = refresh_.has_worked() ? 16 * min(size, prices_.ample_rows()) : 0;
  auto [pool, shares, totals] = sample_curvatures(max(2 * size, choice), count, poll);
  const double own_share = objective_.data.rows().count / prices_.rows;
  std::vector<double> quanta(count);
  for (Index k = 0; k < count; ++k) {
    std::vector<Index> kept(size < prices_.rows ? pool.size() : 0);
    for (Index i = 0; i < std::ssize(kept); ++i) kept[i] = pool.rows()[i];
    if (!kept.empty()) quanta[k] = own_share * thin_out(kept, shares[k], size * own_share);
    const Selection rows = kept.empty() ? pool.rows() : Selection{kept.data(), 0, std::ssize(kept)};
    design_->gram({rows, Matrix::packed(shares[k].data(), kDType<T>, rows.count)},
                  hessian_.square(k), nullptr, poll);
    sum_upper_triangle<T>(hessian_.square(k), ranks);
  }
  ranks.sum(quanta);

  // Rounding, in the blocks or in the gradient, must not pass for a direction of no curvature.
  const double damping = max(8 * std::numeric_limits<T>::epsilon() * std::sqrt(inputs), 1e-9);
  for (Index k = 0; k < count; ++k) {
    for (Index j = 0; j < inputs; ++j) {
      T& entry = hessian_.block(k)[j * (inputs + 1)];
      // The sample may have missed a feature that is rarely on, so it gets one more row's worth.
      const double missed = entry < 30 * quanta[k] ? quanta[k] : 0;
      entry += T(damping * max<double>(entry, totals[k]) + missed) +
               evaluator_.l2()[j * objective_.outputs()];
    }
  }
  if (evaluator_.l1().empty()) return hessian_.factor(ranks, poll);
  for (Index k = 0; k < count; ++k) mirror(hessian_.square(k));
}

template class Preconditioner<float>;
template class Preconditioner<double>;

}  // namespace fastlin
