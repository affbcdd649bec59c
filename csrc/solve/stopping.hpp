// When a descent has converged.
//
// The decrement gᵀH⁻¹g is the squared distance to the optimum as the objective's curvature measures
// it, so it does not depend on the columns' units. A descent is done when that falls below tol²
// times the objective's size. Since H is only an estimate, the gradient has to confirm it.
#pragma once

#include <vector>

#include "solve/evaluator.hpp"

namespace fastlin {

// What an objective's gains are judged against.
template <class T>
class Yardstick {
 public:
  explicit Yardstick(const Evaluator<T>&);

  // The objective's value, within limits. One that falls to zero is judged against the spread of
  // the targets, and one that outliers dominate against the loss of the other rows.
  double size(double value) const { return min(max(value, floor_), ceiling_); }

  // Whether no single parameter has much to gain.
  bool is_stationary(const Point<T>&, double tol) const;
  // The gain that rounding alone can feign at that point.
  double noise(const Point<T>&) const;

  // For a loss that has no bound on its second derivative: the mean of that, as last measured.
  void set_curvature(double curvature);

 private:
  const Evaluator<T>& evaluator_;
  const Objective& objective_;
  double floor_, ceiling_;
  double magnitude_ = 1;  // of a typical output
  double stiffness_;      // the most that the objective curves along an intercept
};

// The steps of one descent so far.
class Trail {
 public:
  void add(const Step& step) { steps_.push_back(step); }

  // The sum of the decrements to come, with a margin, where those so far are only rough.
  double remaining() const;
  // How many more steps the decrement needs to fall to `goal`, at its recent pace.
  double steps_to_reach(double goal) const;
  // Whether the last few steps gained less than `gain` each.
  bool gains_less_than(double gain) const;
  // Whether they failed to halve the least decrement.
  bool has_stalled() const;

 private:
  static constexpr Index kWindow = 10;

  // The sum of `count` decrements that ends `back` steps ago.
  double decrements(Index back, Index count) const;

  std::vector<Step> steps_;
};

}  // namespace fastlin
