#include "solve/evaluator.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "cpu/host.hpp"
#include "solve/vectors.hpp"

namespace fastlin {

template <class T>
Evaluator<T>::Evaluator(const Objective& objective)
    : objective_(objective),
      units_(objective.working_units()),
      network_(objective.network(units_)),
      l2_(model().parameter_count()),
      stored_sums_(network_.device(), model().terms(), sizeof(double)),
      stored_gradient_(network_.device(), network_.device().is_host() ? 0 : size(), sizeof(T)) {}

template <class T>
void Evaluator<T>::set_penalty(Penalty penalty) {
  l1_.resize(penalty.l1 > 0 ? size() : 0);
  for (Index layer = 0; layer < model().layers; ++layer) {
    const Index width = model().widths[layer + 1], offset = model().offset(layer);
    for (Index j = 0; j < model().widths[layer]; ++j) {
      // The penalised weight for each unit of ours. A feature that has dropped out stays at zero.
      const double ratio = layer > 0 || units_.scale[j] == 0
                               ? 1
                               : std::abs(units_.scale[j] / objective_.scaling.scale[j]);
      std::fill_n(&l2_[offset + j * width], width, T(penalty.l2 * ratio * ratio));
      if (!l1_.empty()) std::fill_n(&l1_[offset + j * width], width, T(penalty.l1 * ratio));
    }
  }
}

template <class T>
bool Evaluator<T>::is_centred() const {
  return objective_.is_linear() && objective_.couples_outputs() && l1_.empty();
}

template <class T>
std::vector<T> Evaluator<T>::enter(Parameters parameters) const {
  objective_.change_units(parameters, objective_.scaling, units_);
  if (is_centred()) centre_rows(parameters.data(), objective_.inputs(), objective_.outputs());
  return {parameters.begin(), parameters.end()};
}

template <class T>
Parameters Evaluator<T>::leave(const std::vector<T>& x) const {
  Parameters parameters(x.begin(), x.end());
  objective_.change_units(parameters, units_, objective_.scaling);
  if (objective_.is_linear() && objective_.couples_outputs()) {
    const Index first = is_centred() ? 0 : objective_.features(), width = objective_.outputs();
    centre_rows(parameters.data() + first * width, objective_.inputs() - first, width);
  }
  return parameters;
}

template <class T>
void Evaluator<T>::evaluate(Point<T>& point, Poll poll) {
  Device& device = network_.device();
  point.gradient.resize(size());
  point.loss_sums.resize(model().terms());
  T* const gradient = point.gradient.data();

  network_.write(point.x.data());
  device.zero(stored_sums_.data(), stored_sums_.bytes());
  objective_.data.evaluate({.model = model(),
                            .loss_scale = objective_.loss_scale,
                            .loss_sums = stored_sums_.data<double>(),
                            .gradient = device.is_host() ? gradient : stored_gradient_.data()},
                           objective_.data.rows(), poll);
  device.download(point.loss_sums.data(), stored_sums_.data(), stored_sums_.bytes());
  if (!device.is_host())
    device.download(gradient, stored_gradient_.data(), stored_gradient_.bytes());
  objective_.ranks.sum(point.loss_sums);
  objective_.ranks.sum(Matrix::packed(gradient, kDType<T>, size()));

  point.smooth =
      objective_.loss_scale * std::reduce(point.loss_sums.begin(), point.loss_sums.end());
  add_penalty(point, 1);
}

template <class T>
void Evaluator<T>::add_penalty(Point<T>& point, T sign) const {
  const T *x = point.x.data(), *l2 = l2_.data();
  T* const gradient = point.gradient.data();
  point.smooth += cpu::device().blend(cpu::Blend<T>{size(), nullptr, nullptr, sign, x, l2, x}) / 2;
  cpu::device().blend(cpu::Blend<T>{size(), gradient, gradient, sign, x, l2});
  point.l1_term = 0;
  for (Index i = 0; sign > 0 && i < std::ssize(l1_); ++i)
    point.l1_term += double{l1_[i]} * std::abs(x[i]);
}

template <class T>
void Evaluator<T>::step_on_trust(Point<T>& point, const std::vector<T>& direction,
                                 double change) const {
  add_scaled(point.x.data(), T(1), direction.data(), size());
  point.smooth += change;
  add_penalty(point, -1);
  point.loss_sums[0] = point.smooth / objective_.loss_scale;
  add_penalty(point, 1);
}

template <class T>
double Evaluator<T>::l1_change(const Point<T>& from, const std::vector<T>& direction) const {
  double change = 0;
  for (Index i = 0; i < std::ssize(l1_); ++i)
    change += l1_[i] * (std::abs(double{from.x[i]} + direction[i]) - std::abs(from.x[i]));
  return change;
}

template <class T>
Step Evaluator<T>::line_search(const Point<T>& from, const std::vector<T>& direction,
                               double smooth_slope, Point<T>& found, Poll poll) {
  constexpr double kSufficientDecrease = 1e-4, kFlatter = 0.9;
  constexpr Index kMostTrials = 24;
  const auto try_length = [&](double length) {
    found.x.resize(size());
    cpu::device().blend(
        cpu::Blend<T>{size(), found.x.data(), from.x.data(), T(length), direction.data()});
    evaluate(found, poll);
    return cpu::device().blend(
        cpu::Blend<T>{.count = size(), .added = found.gradient.data(), .probe = direction.data()});
  };

  // The L1 term counts by its chord over the whole step, which is never below it.
  const double chord = l1_change(from, direction), start_slope = smooth_slope + chord;
  if (!(start_slope < 0)) return {.decrement = -start_slope};

  // Near the minimum, rounding drowns the change in the objective, but not yet its slope: the
  // change is then taken from the slopes at both ends (Hager and Zhang, 2005).
  const double noise = 64 * std::numeric_limits<T>::epsilon() * std::abs(from.smooth);
  double length = 1, too_long = 0;
  double safe = 0, safe_change = 0, safe_slope = start_slope;
  for (Index trials = 1; trials <= kMostTrials; ++trials) {
    const double slope = try_length(length) + chord;
    double change = found.smooth - from.smooth + length * chord;
    if (std::abs(change) <= noise) change = length * (start_slope + slope) / 2;

    // A trial that overflows fails the first test, and the next is a tenth as long.
    if (!(change <= kSufficientDecrease * length * start_slope) || !std::isfinite(slope)) {
      too_long = length;
    } else if (slope >= kFlatter * start_slope || (!l1_.empty() && length == 1) ||
               trials > kMostTrials / 2) {
      return {length, -start_slope, -change, trials};
    } else {
      safe = length, safe_change = change, safe_slope = slope;
    }
    if (too_long == 0) {
      length *= 8;
    } else if (too_long == length) {
      // The minimum of the parabola through both ends, kept away from them.
      const double span = length - safe, fall = -safe_slope * span;
      const double part = fall / (2 * (change - safe_change + fall));
      length = safe + span * (part > 0.1 ? min(part, 0.6) : 0.1);
    } else {
      length = (safe + too_long) / 2;
    }
  }
  safe > 0 ? void(try_length(safe)) : network_.write(from.x.data());
  return {safe, -start_slope, -safe_change, kMostTrials};
}

template class Evaluator<float>;
template class Evaluator<double>;

}  // namespace fastlin
