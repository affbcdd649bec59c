// The proximal Newton method (Lee, Sun and Saunders, 2014), for a linear model with a smooth loss.
// Each step minimises a quadratic model of the loss plus the penalties, so an L1 penalty leaves
// exact zeros. A dear model is kept for as long as it serves, also from one penalty to the next.
#include <cmath>
#include <limits>

#include "core/dispatch.hpp"
#include "cpu/host.hpp"
#include "solve/minimizer.hpp"
#include "solve/quadratic_model.hpp"
#include "solve/samples.hpp"
#include "solve/stopping.hpp"

namespace fastlin {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class T>
class ProximalNewton final : public Minimizer {
 public:
  ProximalNewton(const Objective& objective, bool is_explicit)
      : objective_(objective),
        evaluator_(objective),
        yardstick_(evaluator_),
        model_(is_explicit ? explicit_hessian(evaluator_) : coordinate_descent(evaluator_)),
        direction_(evaluator_.size()) {}

  Outcome minimize(Penalty penalty, Parameters& parameters, const Search& search) override {
    // Where the last call ended, all but the penalty is known.
    const bool resumes = parameters == returned_;
    if (resumes) evaluator_.add_penalty(here_, -1);
    evaluator_.set_penalty(penalty);
    if (resumes) {
      evaluator_.add_penalty(here_, 1);
    } else {
      here_.x = evaluator_.enter(parameters);
      evaluate(search.poll);
    }
    Outcome outcome;
    outcome.converged = std::isfinite(here_.value()) && descend(search, outcome.iterations);
    outcome.loss_sums = here_.loss_sums;
    returned_ = parameters = evaluator_.leave(here_.x);
    return outcome;
  }

 private:
  void evaluate(Poll poll) {
    evaluator_.evaluate(here_, poll);
    largest_value_ = unchecked_ = 0;
  }

  bool descend(const Search& search, Index& iterations) {
    const bool quadratic = objective_.loss().quadratic;
    const auto is_stationary = [&] { return yardstick_.is_stationary(here_, search.tol); };
    Trail trail;
    for (double previous = kInfinity; iterations < search.max_iterations;) {
      const bool rebuilds = !built_ || (!quadratic && wasted_ >= model_->price());
      if (rebuilds) build(search.poll);
      const double goal = search.tol * search.tol * yardstick_.size(here_.value());
      model_->minimize(here_, goal / 100, direction_, search.poll);
      const double slope = cpu::device().blend(cpu::Blend<T>{
          .count = evaluator_.size(), .added = here_.gradient.data(), .probe = direction_.data()});
      const double decrement = -slope - evaluator_.l1_change(here_, direction_);

      // The decrement falls by about the same ratio in each step. If the next would be within the
      // goal, this step is the last, and is too small to need checking.
      const double ratio = decrement / previous;
      const double next = decrement * (previous == kInfinity ? 1 : max(2 * ratio, 0.01));
      // Along a path such steps add up, and the model is good to only a tenth of their length.
      unchecked_ += std::sqrt(max(decrement, 0.0));
      const bool near = unchecked_ * unchecked_ <= 100 * goal;
      const auto* prediction = model_->prediction();
      bool done;
      if (prediction && (quadratic || (next <= goal && near && is_stationary()))) {
        take_on_trust(*prediction, slope);
        // The model gives only the total loss, and as a difference. Where that has cancelled most
        // digits, so has the gradient.
        const double digits_left = 30 * std::sqrt(std::numeric_limits<T>::epsilon());
        const bool cancelled = here_.smooth < digits_left * largest_value_;
        if (cancelled || here_.loss_sums.size() > 1 || (!quadratic && search.observer))
          evaluate(search.poll);
        done = !quadratic || (cancelled ? decrement : prediction->left) <= goal || !(ratio < 1);
      } else {
        const Step step = evaluator_.line_search(here_, direction_, slope, trial_, search.poll);
        if (step.length == 0) {
          if (rebuilds || quadratic) return std::isfinite(decrement) && is_stationary();
          wasted_ = kInfinity;
          continue;
        }
        std::swap(here_, trial_);
        unchecked_ = 0;
        trail.add(step);
        judge_model(step, ratio, iterations);
        done = ((step.length == 1 && max(next, decrement / 4) <= goal) ||
                (trail.has_stalled() && trail.gains_less_than(yardstick_.noise(here_)))) &&
               is_stationary();
      }
      previous = decrement;
      ++iterations;
      if (search.stops_at({here_.loss_sums, [&] { return evaluator_.leave(here_.x); }}))
        return false;
      if (done) return true;
    }
    return false;
  }

  // A fresh model needs two steps from a nearby start. Any more count against this one, and a slow
  // or shortened one counts as all the further ones that it promises.
  void judge_model(const Step& step, double ratio, Index earlier_steps) {
    wasted_ += (earlier_steps >= 2) * step.passes + (ratio > 0.1) * 2 +
               (ratio > 0.3 || step.length != 1) * 4;
    outlier_share_ = step.length < 1 ? min(8 * outlier_share_, 1.0) : max(outlier_share_ / 4, 1e-6);
  }

  // At the point that was evaluated last.
  void build(Poll poll) {
    Dataset& data = objective_.data;
    const bool quadratic = objective_.loss().quadratic;
    const double factor = objective_.loss_scale * (quadratic ? objective_.max_curvature() : 1);
    RowCurvatures<T> rows{weights_of<T>(data, data.rows(), factor)};
    if (!quadratic) rows.own = outputs_of<T>(evaluator_.model(), data, data.rows(), poll);
    if (objective_.couples_outputs()) {
      const Matrix shares =
          Matrix::packed(rows.own.data(), kDType<T>, data.rows().count, objective_.outputs());
      if (shares.rows > 0) cpu::device().softmax({shares, shares});
    } else if (!quadratic) {
      replace_with_curvatures(objective_.settings.criterion, data, data.rows(), rows.own,
                              outlier_share_);
      double sum = 0;
      for (Index i = 0; i < data.rows().count; ++i)
        sum += rows.weights[i] * rows.own[i * objective_.outputs()];
      yardstick_.set_curvature(objective_.ranks.total(sum) / objective_.mass());
    }
    model_->build(rows, poll);
    built_ = true, wasted_ = 0;
  }

  // Takes the whole step, and believes the model about what is there.
  void take_on_trust(const typename QuadraticModel<T>::Prediction& prediction, double slope) {
    largest_value_ = max(largest_value_, here_.smooth);
    double end_slope = 0;
    for (Index i = 0; i < evaluator_.size(); ++i) {
      here_.gradient[i] = T(prediction.gradient[i]);
      end_slope += prediction.gradient[i] * direction_[i];
    }
    evaluator_.step_on_trust(here_, direction_, (slope + end_slope) / 2);
  }

  const Objective& objective_;
  Evaluator<T> evaluator_;
  Yardstick<T> yardstick_;
  std::unique_ptr<QuadraticModel<T>> model_;
  std::vector<T> direction_;
  Point<T> here_, trial_;
  Parameters returned_;
  bool built_ = false;
  double wasted_ = 0;  // passes that a fresh model would have saved
  // Since the last pass: the greatest value of the objective, and the length of the steps.
  double largest_value_ = 0, unchecked_ = 0;
  double outlier_share_ = 0.2;
};

}  // namespace

std::unique_ptr<Minimizer> proximal_newton(const Objective& objective, const Search& search) {
  // Without an L1 penalty L-BFGS is sooner done, unless one Hessian serves a whole ridge path.
  const bool ridge_path = objective.loss().quadratic && search.fits > 1 && objective.penalty.l2 > 0;
  if (!objective.is_linear() || !(objective.penalty.l1 > 0 || ridge_path)) return nullptr;
  const bool is_explicit = suits_explicit_hessian(objective, search.fits);
  if (!is_explicit && !suits_coordinate_descent(objective)) return nullptr;
  return with_float(objective.settings.real, [&]<class T>() -> std::unique_ptr<Minimizer> {
    return std::make_unique<ProximalNewton<T>>(objective, is_explicit);
  });
}

}  // namespace fastlin
