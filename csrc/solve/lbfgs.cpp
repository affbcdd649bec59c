// Preconditioned L-BFGS (Nocedal, 1980), for any model with a smooth loss, on any device and over
// any number of ranks. With an L1 penalty each step minimises the same quadratic model by
// coordinate descent (Scheinberg and Tang, 2016), which leaves exact zeros.
#include <cmath>

#include "core/dispatch.hpp"
#include "cpu/host.hpp"
#include "solve/minimizer.hpp"
#include "solve/preconditioner.hpp"
#include "solve/quasi_newton.hpp"
#include "solve/stopping.hpp"

namespace fastlin {
namespace {

template <class T>
class Lbfgs final : public Minimizer {
 public:
  explicit Lbfgs(const Objective& objective)
      : objective_(objective),
        evaluator_(objective),
        yardstick_(evaluator_),
        prices_(objective),
        preconditioner_(evaluator_, prices_),
        direction_(evaluator_.size()) {}

  Outcome minimize(Penalty penalty, Parameters& parameters, const Search& search) override {
    evaluator_.set_penalty(penalty);
    preconditioner_.penalty_changed();
    secants_.clear();
    here_.x = evaluator_.enter(std::move(parameters));
    evaluator_.evaluate(here_, search.poll);

    Outcome outcome;
    outcome.converged = std::isfinite(here_.value()) && descend(search, outcome.iterations);
    outcome.loss_sums = here_.loss_sums;
    parameters = evaluator_.leave(here_.x);
    return outcome;
  }

 private:
  bool descend(const Search& search, Index& iterations) {
    Trail trail;
    Refresh::Progress progress;
    const auto stops = [&] {
      return search.stops_at({here_.loss_sums, [&] { return evaluator_.leave(here_.x); }});
    };
    bool trusted = false;  // whether the estimate foresaw what the last step gained
    while (iterations < search.max_iterations) {
      if (preconditioner_.update(progress, search.poll)) secants_.clear();
      yardstick_.set_curvature(preconditioner_.curvature());
      const double slope = find_direction(search.poll);
      if (trusted && is_last(slope, search.tol)) {
        evaluator_.step_on_trust(here_, direction_, slope / 2);
        ++iterations;
        return !stops();
      }
      Step step = find_step(slope, search.poll);
      if (step.length == 0) {
        // A step that gains nothing proves nothing: the estimate may be to blame.
        if (std::isfinite(step.decrement) && yardstick_.is_stationary(here_, search.tol))
          return true;
        preconditioner_.use_bound();
        step = find_step(find_direction(search.poll), search.poll);
        // At a kink of its activations, a network's gradient does not vanish.
        if (step.length == 0) return std::isfinite(step.decrement) && !objective_.is_linear();
      }
      advance();
      trail.add(step);
      ++iterations;
      if (stops()) return false;

      const double size = yardstick_.size(here_.value()), goal = search.tol * search.tol * size;
      if (!objective_.is_linear() && trail.gains_less_than(search.tol * size)) return true;
      const bool leaves_zeros = step.length == 1 || evaluator_.l1().empty();
      const double remaining = preconditioner_.is_close() ? step.decrement : trail.remaining();
      const bool settled = (leaves_zeros && remaining <= goal) ||
                           (trail.has_stalled() && trail.gains_less_than(yardstick_.noise(here_)));
      if (settled && yardstick_.is_stationary(here_, search.tol)) return true;
      progress = {step.passes, trail.steps_to_reach(goal), step.gain / size};
      trusted = preconditioner_.is_close() && step.length == 1 && step.gain > step.decrement / 4;
    }
    return false;
  }

  // Fills `direction_`, and returns the slope of the smooth part along it.
  double find_direction(Poll poll) {
    const Hessian<T>& hessian = preconditioner_.hessian();
    return evaluator_.l1().empty()
               ? smooth_direction(hessian, secants_, here_.gradient, direction_, objective_.ranks)
               : proximal_direction(hessian, secants_, here_.gradient, here_.x, evaluator_.l1(),
                                    prices_.iteration / 8, direction_, poll);
  }

  // Whether the step is too small to be worth a pass over the rows.
  bool is_last(double slope, double tol) const {
    return evaluator_.l1().empty() && here_.loss_sums.size() == 1 && slope < 0 &&
           -slope <= tol * tol * yardstick_.size(here_.value()) &&
           yardstick_.is_stationary(here_, tol);
  }

  // Leaves the new point in `trial_`. If there is none, it tries again without the secants.
  Step find_step(double slope, Poll poll) {
    const Step step = evaluator_.line_search(here_, direction_, slope, trial_, poll);
    if (step.length > 0 || secants_.empty()) return step;
    secants_.clear();
    Step again = find_step(find_direction(poll), poll);
    again.passes += step.passes;
    return again;
  }

  // Moves to the trial point. The old point's vectors become the secant, and the oldest secant's
  // become the next trial's.
  void advance() {
    Secant<T> secant{std::move(here_.x), std::move(here_.gradient)};
    here_ = std::move(trial_);
    trial_ = {};
    T *s = secant.step.data(), *y = secant.change.data();
    const Index count = evaluator_.size();
    cpu::device().blend(cpu::Blend<T>{count, s, here_.x.data(), -1, s});
    secant.curvature =
        cpu::device().blend(cpu::Blend<T>{count, y, here_.gradient.data(), -1, y, nullptr, s});
    if (!(secant.curvature > 0)) return;
    secants_.push_back(std::move(secant));
    if (std::ssize(secants_) <= prices_.secants) return;
    trial_ = {std::move(secants_.front().step), std::move(secants_.front().change)};
    secants_.pop_front();
  }

  const Objective& objective_;
  Evaluator<T> evaluator_;
  Yardstick<T> yardstick_;
  Prices prices_;
  Preconditioner<T> preconditioner_;
  std::vector<T> direction_;
  Point<T> here_, trial_;
  Secants<T> secants_;
};

}  // namespace

std::unique_ptr<Minimizer> lbfgs(const Objective& objective) {
  return with_float(objective.settings.real, [&]<class T>() -> std::unique_ptr<Minimizer> {
    return std::make_unique<Lbfgs<T>>(objective);
  });
}

}  // namespace fastlin
