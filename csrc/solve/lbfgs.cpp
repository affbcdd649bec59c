#include "solve/lbfgs.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <stdexcept>

#include "core/dispatch.hpp"
#include "core/math.hpp"
#include "cpu/host.hpp"
#include "solve/cholesky.hpp"
#include "solve/quasi_newton.hpp"

namespace fastlin {
namespace {

template <class T>
class TypedLbfgs final : public Lbfgs {
 public:
  TypedLbfgs(Network& network, Dataset& data, Settings settings, Poll poll)
      : network_(network),
        data_(data),
        device_(data.device()),
        settings_(std::move(settings)),
        size_(network.model().parameter_count()),
        l2_(copy_of(settings_.l2)),
        l1_(copy_of(settings_.l1)),
        direction_(size_),
        stored_sums_(device_, network.model().terms(), sizeof(double)),
        stored_gradient_(device_, device_.is_host() ? 0 : size_, sizeof(T)) {
    data.check(network.model(), true);
    here_.x.resize(size_);
    network.read(here_.x.data());
    evaluate(here_, poll);
    l1_norm_ = l1_norm(0);
  }

  double objective() const override { return here_.smooth + l1_norm_; }
  const std::vector<double>& loss_sums() const override { return here_.loss_sums; }

  std::pair<double, double> slack() const override {
    double along_weights = 0, one_by_one = 0;
    for (Index i = 0; i < std::ssize(l1_); ++i) {
      if (l1_[i] == 0) continue;
      const T x = here_.x[i], smooth = here_.gradient[i];
      const double slope =
          smooth + (x != 0 ? std::copysign(l1_[i], x) : -clamp_magnitude(smooth, l1_[i]));
      along_weights += std::abs(slope * x);
      one_by_one += slope * slope / hessian_.diagonal_at(i);
    }
    return {along_weights, one_by_one};
  }

  void use_diagonal(const void* diagonal) override {
    inverse_diagonal_ = copy_of(diagonal);
    for (T& value : inverse_diagonal_) value = 1 / value;
    hessian_ = {static_cast<const T*>(diagonal), inverse_diagonal_.data()};
  }

  void use_blocks(void* blocks, Index count, bool centred, Poll poll) override {
    const Index outputs = network_.model().outputs();
    hessian_ = {nullptr, nullptr, static_cast<T*>(blocks), count, size_ / outputs,
                outputs, centred};
    if (l1_.empty()) hessian_.factor(settings_.ranks, poll);
    for (Index k = 0; !l1_.empty() && k < count; ++k) mirror(hessian_.square(k));
    secants_.clear();
  }

  Step iterate(Poll poll) override {
    if (!hessian_.diagonal && !hessian_.blocks) throw std::logic_error("no Hessian was given");
    Step step = search(poll);
    if (step.length == 0 && !secants_.empty()) {  // they may be to blame
      secants_.clear();
      const Index spent = step.evaluations;
      step = search(poll);
      step.evaluations += spent;
    }
    if (step.length == 0) {
      network_.write(here_.x.data());
    } else {
      advance();
    }
    return step;
  }

 private:
  struct Point {
    std::vector<T> x, gradient;
    std::vector<double> loss_sums;
    double smooth = 0, slope = 0;  // without the l1 term; the slope is along the direction
  };

  double blend(cpu::Blend<T> op) const {
    op.count = size_;
    return cpu::device().blend(op);
  }

  std::vector<T> copy_of(const void* values) const {
    const T* first = static_cast<const T*>(values);
    return first ? std::vector<T>(first, first + size_) : std::vector<T>();
  }

  // At point.x, which the network holds.
  void evaluate(Point& point, Poll poll) {
    point.gradient.resize(size_);
    point.loss_sums.resize(network_.model().terms());
    T* gradient = point.gradient.data();
    device_.zero(stored_sums_.data(), stored_sums_.bytes());
    data_.evaluate({.model = network_.model(),
                    .loss_scale = settings_.loss_scale,
                    .loss_sums = stored_sums_.data<double>(),
                    .gradient = device_.is_host() ? gradient : stored_gradient_.data()},
                   data_.rows(), poll);
    device_.download(point.loss_sums.data(), stored_sums_.data(), stored_sums_.bytes());
    if (!device_.is_host())
      device_.download(gradient, stored_gradient_.data(), stored_gradient_.bytes());
    settings_.ranks.sum(
        Matrix::packed(point.loss_sums.data(), DType::float64, std::ssize(point.loss_sums)));
    settings_.ranks.sum(Matrix::packed(gradient, kDType<T>, size_));

    const T *x = point.x.data(), *l2 = l2_.data();
    const double penalty = blend({.added = x, .weights = l2, .probe = x}) / 2;
    point.smooth =
        settings_.loss_scale * std::reduce(point.loss_sums.begin(), point.loss_sums.end()) +
        penalty;
    point.slope = blend(
        {.to = gradient, .base = gradient, .added = x, .weights = l2, .probe = direction_.data()});
  }

  void try_step(double length, Poll poll) {
    trial_.x.resize(size_);
    blend({.to = trial_.x.data(),
           .base = here_.x.data(),
           .gain = T(length),
           .added = direction_.data()});
    network_.write(trial_.x.data());
    evaluate(trial_, poll);
  }

  // The l1 term after a step of that length.
  double l1_norm(double length) const {
    double sum = 0;
    for (Index i = 0; i < std::ssize(l1_); ++i)
      sum += l1_[i] * std::abs(here_.x[i] + length * direction_[i]);
    return sum;
  }

  // Leaves in `trial_` a point that meets Wolfe's conditions. The l1 term counts by its chord over
  // the whole step, which is never below it.
  Step search(Poll poll) {
    constexpr double kSufficient = 1e-4, kFlatter = 0.9;
    constexpr Index kMostTrials = 24;
    const bool smooth = l1_.empty();
    const double smooth_slope =
        smooth ? smooth_direction(hessian_, secants_, here_.gradient, direction_, settings_.ranks)
               : proximal_direction(hessian_, secants_, here_.gradient, here_.x, l1_,
                                    settings_.budget, direction_, poll);
    const double chord = l1_norm(1) - l1_norm_, start_slope = smooth_slope + chord;
    if (!(start_slope < 0)) return {0, -start_slope, 0};

    // Near the minimum, rounding drowns the change in the objective, but not yet its slope: the
    // change is then taken from the slopes at both ends (Hager and Zhang, 2005).
    const double noise = 64 * std::numeric_limits<T>::epsilon() * std::abs(here_.smooth);
    double length = 1, too_long = 0;
    double safe = 0, safe_change = 0, safe_slope = start_slope;
    for (Index trials = 1; trials <= kMostTrials; ++trials) {
      try_step(length, poll);
      const double slope = trial_.slope + chord;
      double change = trial_.smooth - here_.smooth + length * chord;
      if (std::abs(change) <= noise) change = length * (start_slope + slope) / 2;

      if (!(change <= kSufficient * length * start_slope) || !std::isfinite(slope)) {
        too_long = length;
      } else if (slope >= kFlatter * start_slope || (!smooth && length == 1) ||
                 trials > kMostTrials / 2) {
        return {length, -start_slope, trials};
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
    if (safe > 0) try_step(safe, poll);
    return {safe, -start_slope, kMostTrials};
  }

  // Moves to the trial point. The old point's vectors become the secant, and the oldest secant's
  // become the next trial's.
  void advance() {
    Secant<T> secant{std::move(here_.x), std::move(here_.gradient)};
    here_ = std::move(trial_);
    trial_ = {};
    T *s = secant.step.data(), *y = secant.change.data();
    blend({.to = s, .base = here_.x.data(), .gain = -1, .added = s});
    secant.curvature =
        blend({.to = y, .base = here_.gradient.data(), .gain = -1, .added = y, .probe = s});
    l1_norm_ = l1_norm(0);
    if (!(secant.curvature > 0)) return;
    secants_.push_back(std::move(secant));
    if (std::ssize(secants_) <= settings_.memory) return;
    trial_ = {std::move(secants_.front().step), std::move(secants_.front().change)};
    secants_.pop_front();
  }

  Network& network_;
  Dataset& data_;
  Device& device_;
  Settings settings_;
  Index size_;
  std::vector<T> l2_, l1_, direction_, inverse_diagonal_;
  Buffer stored_sums_, stored_gradient_;
  Point here_, trial_;
  double l1_norm_ = 0;
  Hessian<T> hessian_;
  Secants<T> secants_;
};

}  // namespace

std::unique_ptr<Lbfgs> Lbfgs::make(Network& network, Dataset& data, Settings settings, Poll poll) {
  return with_float(network.model().real, [&]<class T>() -> std::unique_ptr<Lbfgs> {
    return std::make_unique<TypedLbfgs<T>>(network, data, std::move(settings), poll);
  });
}

}  // namespace fastlin
