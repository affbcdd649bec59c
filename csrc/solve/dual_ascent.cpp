// Dual coordinate ascent (Shalev-Shwartz and Zhang, 2013), for a linear softmax model with an L2
// penalty, on the host.
//
// Each row z has a distribution q over the classes, its shares, and the weights are always
//
//     W = Σ gain × z (y - q)ᵀ,    gain = loss_scale × the row's weight / l2
//
// At the optimum the shares are the model's probabilities. A step solves for all of one row's, so
// it meets each of the row's entries once for all classes, and needs no estimate of the curvature,
// which differs from class to class. That takes a dozen sweeps if the rows are few beside the
// weights, or the penalty is strong. Where it turns out slow, L-BFGS finishes the job.
//
// Free intercepts add the constraint Σ gain × (y - q) = 0, which the method of multipliers meets:
// they are the weights of a constant feature, penalised towards where the last sweep left them.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/dispatch.hpp"
#include "engine/randomness.hpp"
#include "solve/dual_sweeper.hpp"
#include "solve/host_matrix.hpp"
#include "solve/minimizer.hpp"
#include "solve/prices.hpp"
#include "solve/samples.hpp"
#include "solve/vectors.hpp"

namespace fastlin {
namespace {

// The objective's own scale. Intercepts can take over any shift, so dense rows are centred, which
// makes them less alike. Of sparse columns only those are that lie far from zero in most rows.
Scaling dual_units(const Objective& objective) {
  Scaling units = objective.scaling;
  const bool sparse = bool(objective.data.features().sparse);
  with_float(objective.settings.real, [&]<class Real>() {
    for (Index j = 0; objective.settings.bias && j < objective.features(); ++j) {
      const double mean = objective.moments.mean[j];
      const bool far =
          std::abs(mean * units.scale[j]) > 5 && mean * mean > objective.moments.variance[j];
      units.shift[j] = !sparse || far ? Real(mean) : 0;
    }
  });
  return units;
}

template <class T, class Real>
class DualAscent final : public Minimizer {
 public:
  // It gives up when it expects to need over `patience` more sweeps.
  DualAscent(const Objective& objective, double patience, Poll poll)
      : objective_(objective),
        data_(objective.data),
        classes_(objective.outputs()),
        patience_(patience),
        units_(dual_units(objective)),
        shift_(units_.shift.begin(), units_.shift.end()),
        scale_(units_.scale.begin(), units_.scale.end()),
        sweeper_(data_, units_, {shift_.data(), scale_.data()}, poll),
        squared_length_(sweeper_.typical_squared_length(poll)),
        row_weights_(weights_of<double>(data_, data_.rows())),
        class_weights_(classes_),
        shares_(kDType<T>, data_.rows().count,
                round_up(classes_, cpu::device().vector_bytes() / Index{sizeof(T)})),
        weights_(kDType<T>, objective.features(), shares_.cols),
        rows_(shares_.rows) {
    const Matrix& labels = data_.targets().labels;
    with_index(labels.dtype, [&]<class I>() {
      for (Index i = 0; i < shares_.rows; ++i) {
        rows_[i] = {shares_.at<T>(i), *labels.at<I>(data_.rows()[i])};
        if (!(row_weights_[i] > 0)) continue;
        class_weights_[rows_[i].label] += row_weights_[i];
        counted_.push_back(i);
      }
    });
  }

  Outcome minimize(Penalty penalty, Parameters& parameters, const Search& search) override {
    Outcome outcome;
    l2_ = penalty.l2;
    if (l2_ > too_weak_) {
      start_from_labels();
      if (std::ranges::any_of(parameters, [](double value) { return value != 0; }))
        resume(parameters, search.poll);
      if (ascend(parameters, search, outcome)) return outcome;
      too_weak_ = l2_;
    }
    if (!finisher_) finisher_ = lbfgs(objective_);
    Search rest = search;
    rest.max_iterations -= outcome.iterations;
    Outcome finished = finisher_->minimize(penalty, parameters, rest);
    finished.iterations += outcome.iterations;
    return finished;
  }

 private:
  // Returns false if it gives up. The parameters then stay as they were, unless it has come close.
  bool ascend(Parameters& parameters, const Search& search, Outcome& outcome) {
    constexpr double kRelaxation = 1.3;
    std::vector<double> gaps;  // as shares of the objective
    const double goal = search.tol * search.tol;
    std::vector<double> urgencies(rows_.size());
    while (outcome.iterations < search.max_iterations) {
      std::vector<Index> order(counted_.size());
      Randomness{}.shuffle(order, outcome.iterations, 0);
      for (Index& i : order) i = counted_[i];
      sweep(order, kRelaxation, search.poll);

      // The divergences add up to about twice the duality gap, which bounds what is left to gain.
      double loss = 0, divergence = 0;
      for (const Index i : counted_)
        loss += row_weights_[i] * rows_[i].loss, divergence += divergence_of(i);
      const double value = objective_.loss_scale * loss + l2_ / 2 * squared_weights();
      if (!std::isfinite(value + divergence)) return false;
      revisit(std::move(order), divergence / std::ssize(counted_), urgencies, search.poll);
      const double moved = move_multipliers();
      gaps.push_back((objective_.loss_scale * divergence + moved) / value);

      // Each row was measured before its steps, which have narrowed the gap once more.
      const Index done = ++outcome.iterations, span = min<Index>(done - 1, 5);
      const double pace = span ? std::pow(gaps.back() / gaps[done - 1 - span], 1.0 / span) : 1;
      outcome.converged = gaps.back() * std::clamp(pace, 0.1, 1.0) <= goal;
      if (outcome.converged || done == search.max_iterations) break;
      if (search.stops_at({{loss}, [&] { return result(); }})) {
        outcome.loss_sums = {finish(parameters, search.poll)};
        return true;
      }
      // A goal that may be out of reach is judged by the next six digits.
      const double distance = std::log(min(gaps.back() / goal, 1e6));
      if (done > 6 && !(-std::log(pace) * patience_ > distance)) {
        if (gaps.back() < 1) parameters = result();
        return false;
      }
    }
    outcome.loss_sums = {finish(parameters, search.poll)};
    if (outcome.iterations > 0) search.stops_at({outcome.loss_sums, [&] { return parameters; }});
    return true;
  }

  // Most of the gap lies with a few rows, such as like texts with unlike labels, which undo each
  // other's steps. They get up to a sweep's worth more, for as long as each is as far out as an
  // ordinary row. The order stays, since a row has nothing to gain until its rival has moved, and
  // the longer a contest lasts, the more the steps are over-relaxed.
  void revisit(std::vector<Index> order, double mean, std::vector<double>& urgencies, Poll poll) {
    constexpr Index kRowsForARound = 16;  // its own cost
    // A row far out is remembered for a sweep or two, in case it came before its rival.
    for (const Index i : order) urgencies[i] = max(divergence_of(i) / mean, urgencies[i] / 32);
    std::erase_if(order, [&](Index i) { return !(urgencies[i] > 2); });
    Index budget = std::ssize(counted_);
    for (Index round = 0; budget > 0 && !order.empty(); ++round) {
      sweep(order, 1 + 0.9 * round / (round + 4), poll);
      budget -= std::ssize(order) + kRowsForARound;
      std::erase_if(order, [&](Index i) { return !(divergence_of(i) > mean / 2); });
    }
  }

  void sweep(std::span<const Index> order, double relaxation, Poll poll) {
    sweeper_.sweep({.rows = rows_.data(),
                    .intercepts = intercepts_.data(),
                    .constant_squares = constant_squares_.data(),
                    .relaxation = T(relaxation),
                    .weights = weights_},
                   order, poll);
  }

  double divergence_of(Index i) const { return row_weights_[i] * rows_[i].divergence; }

  double squared_weights() const {
    const T* w = weights_.at<T>();
    return cpu::device().blend(cpu::Blend<T>{.count = weights_.size(), .added = w, .probe = w});
  }

  // Moves the centre of the intercepts' penalty to where they are, which moves them as far again.
  // Returns their part of the gap: what that penalty had come to, with a margin.
  double move_multipliers() {
    double squares = 0;
    for (Index k = 0; objective_.settings.bias && k < classes_; ++k) {
      const T pull = intercepts_[k] - multipliers_[k];
      multipliers_[k] = intercepts_[k], intercepts_[k] += pull;
      if (pull != 0) squares += double{pull} * pull / constant_squares_[k];
    }
    return 4 * l2_ * squares;
  }

  // Shares that equal the labels give zero weights.
  void start_from_labels() {
    const double gain = objective_.loss_scale / l2_;
    std::fill_n(shares_.at<T>(), shares_.size(), 0);
    std::fill_n(weights_.at<T>(), weights_.size(), 0);
    for (const Index i : counted_)
      rows_[i].gain = T(gain * row_weights_[i]), rows_[i].shares[rows_[i].label] = 1;

    // The larger the constant feature, the faster the multipliers settle, and the slower the rows.
    // It has to be large beside a part of a row, and beside the penalty on a rare class. A class
    // with no rows has no finite intercept, and stays where it no longer matters.
    constexpr T kAbsent = -30;
    constant_squares_.assign(shares_.cols, 0);
    intercepts_.assign(shares_.cols, -std::numeric_limits<T>::infinity());
    std::fill_n(intercepts_.begin(), classes_, objective_.settings.bias ? kAbsent : 0);
    for (Index k = 0; objective_.settings.bias && k < classes_; ++k) {
      const double weight = class_weights_[k];
      if (weight == 0) continue;
      intercepts_[k] = T(std::log(weight * classes_ / objective_.moments.weight));
      constant_squares_[k] = T(0.05 * squared_length_ + 4 / (gain * weight));
    }
    multipliers_ = intercepts_;
  }

  // The shares that go with some weights are their probabilities. Unless they were the optimum for
  // this penalty, those give other weights back, so the shares go only as far from the labels as
  // brings the two closest.
  void resume(Parameters parameters, Poll poll) {
    objective_.change_units(parameters, objective_.scaling, units_);
    std::vector<Real> start(parameters.begin(), parameters.end()), gradient(start.size());
    evaluate(start.data(), gradient.data(), poll);
    const Index count = weights_.rows * classes_;
    const auto times_gradient = [&](const std::vector<Real>& other) {
      return cpu::device().blend(
          cpu::Blend<Real>{.count = count, .added = gradient.data(), .probe = other.data()});
    };
    const double part = min(-l2_ * times_gradient(start) / times_gradient(gradient), 1.0);
    if (!(part > 0)) return;

    for (Real& value : gradient) value *= Real(-part / l2_);
    cpu::device().convert({Matrix::packed(gradient.data(), kDType<Real>, weights_.rows, classes_),
                           weights_.col_range({0, classes_})});
    double drift = 0;  // of all the intercepts, which must not bring an absent class back
    for (Index k = 0; k < classes_; ++k) {
      if (constant_squares_[k] > 0)
        drift += start[count + k] * class_weights_[k] / objective_.moments.weight;
    }
    for (Index k = 0; k < classes_; ++k) {
      if (constant_squares_[k] == 0) continue;
      intercepts_[k] = T(start[count + k] - drift);
      multipliers_[k] = intercepts_[k] - T(constant_squares_[k] * gradient[count + k]);
    }
    constexpr Index kWindow = 4096;
    for (Index first = 0; first < shares_.rows; first += kWindow) {
      const Selection window = data_.rows().window(first, kWindow);
      std::vector<Real> outputs = outputs_of<Real>(model(start.data()), data_, window, poll);
      const Matrix p = Matrix::packed(outputs.data(), kDType<Real>, window.count, classes_);
      cpu::device().softmax({p, p});
      for (Index i = 0; i < window.count; ++i) {
        const cpu::DualRow<T>& row = rows_[first + i];
        for (Index k = 0; k < classes_; ++k) row.shares[k] = T(part * *p.at<Real>(i, k));
        row.shares[row.label] += T(1 - part);
      }
    }
  }

  // The parameters in our own units.
  void read(Parameters& parameters) const {
    const Matrix all =
        Matrix::packed(parameters.data(), DType::float64, objective_.inputs(), classes_);
    cpu::device().convert({weights_.col_range({0, classes_}), all.row_range({0, weights_.rows})});
    if (objective_.settings.bias)
      std::copy_n(intercepts_.begin(), classes_, all.at<double>(weights_.rows));
  }

  void leave_units(Parameters& parameters) const {
    objective_.change_units(parameters, units_, objective_.scaling);
    if (objective_.settings.bias) centre_rows(&parameters[weights_.rows * classes_], 1, classes_);
  }

  Parameters result() const {
    Parameters parameters(objective_.inputs() * classes_);
    read(parameters), leave_units(parameters);
    return parameters;
  }

  // Stores the result, and returns the weighted sum of its loss.
  double finish(Parameters& parameters, Poll poll) const {
    double loss;
    read(parameters);
    if constexpr (std::is_same_v<Real, double>) {
      loss = evaluate(parameters.data(), nullptr, poll);
    } else {
      loss =
          evaluate(std::vector<Real>(parameters.begin(), parameters.end()).data(), nullptr, poll);
    }
    leave_units(parameters);
    return loss;
  }

  double evaluate(Real* parameters, Real* gradient, Poll poll) const {
    double sum = 0;
    data_.evaluate({.model = model(parameters),
                    .loss_scale = objective_.loss_scale,
                    .loss_sums = &sum,
                    .gradient = gradient},
                   data_.rows(), poll);
    return sum;
  }

  Model model(Real* parameters) const {
    Model model = objective_.model();
    model.standardizer = {shift_.data(), scale_.data()}, model.parameters = parameters;
    return model;
  }

  const Objective& objective_;
  Dataset& data_;
  const Index classes_;
  const double patience_;
  const Scaling units_;
  const std::vector<Real> shift_, scale_;
  const DualSweeper<T, Real> sweeper_;
  const double squared_length_;  // of a typical row
  const std::vector<double> row_weights_;
  std::vector<double> class_weights_;
  std::vector<Index> counted_;  // the rows that have any weight

  double l2_ = 0;
  double too_weak_ = 0;  // the strongest penalty on which it has given up
  HostMatrix shares_, weights_;
  std::vector<cpu::DualRow<T>> rows_;
  std::vector<T> intercepts_, multipliers_, constant_squares_;
  std::unique_ptr<Minimizer> finisher_;
};

}  // namespace

std::unique_ptr<Minimizer> dual_ascent(const Objective& objective, const Search& search) {
  constexpr double kLeastIteration = 1e7;  // below which any method is quick
  constexpr double kMostBytes = 0x1p32;    // of rows and shares, which are visited at random
  const Dataset& data = objective.data;
  const bool sparse = bool(data.features().sparse);
  const bool shifts_freely = objective.settings.bias ||
                             std::ranges::count(objective.scaling.shift, 0) == objective.features();
  if (!(objective.couples_outputs() && data.targets().labels && objective.penalty.l2 > 0 &&
        data.device().is_host() && shifts_freely && objective.outputs() >= (sparse ? 3 : 64)))
    return nullptr;

  // L-BFGS is as fast where it can afford a block of the Hessian for each class.
  const Prices prices(objective);
  const double blocks = prices.blocks(objective.outputs()) / prices.iteration;
  const double values = Design::prices(data, 1).values * (1 + sparse) + objective.outputs();
  if (prices.iteration < kLeastIteration || blocks < 12 || 4 * values * prices.rows > kMostBytes)
    return nullptr;
  const double patience = std::clamp(2 * blocks, 20.0, 80.0);

  // The steps wait for memory, and float32 leaves two digits to spare at the usual tolerance.
  if (objective.settings.real == DType::float32)
    return std::make_unique<DualAscent<float, float>>(objective, patience, search.poll);
  if (search.tol >= 1e-4)
    return std::make_unique<DualAscent<float, double>>(objective, patience, search.poll);
  return std::make_unique<DualAscent<double, double>>(objective, patience, search.poll);
}

}  // namespace fastlin
