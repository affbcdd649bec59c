#pragma once

#include <memory>
#include <vector>

#include "solve/evaluator.hpp"

namespace fastlin {

// The loss's second derivatives in each row, times the row's weight in the objective: between
// outputs k and l that is weight × (own[k] × [k = l] - own[k] × own[l] × [the outputs are
// coupled]).
template <class T>
struct RowCurvatures {
  std::vector<T> weights;
  std::vector<T> own;  // a row for each row; empty if they are all 1
};

// A linear model's objective with the loss replaced by its second-order expansion.
template <class T>
class QuadraticModel {
 public:
  virtual ~QuadraticModel() = default;

  // What `build` costs, in passes over the rows.
  virtual double price() const = 0;
  virtual void build(const RowCurvatures<T>&, Poll) = 0;

  // Fills `direction` with the step from `point` to the minimum, to within a gain of `enough`.
  virtual void minimize(const Point<T>&, double enough, std::vector<T>& direction, Poll) = 0;

  // If that step was exact: the smooth part's gradient at its end, and the most that the model's
  // damping can have left to gain.
  struct Prediction {
    std::vector<double> gradient;
    double left;
  };
  virtual const Prediction* prediction() const { return nullptr; }
};

// Each suits only some objectives, as its predicate says.
bool suits_explicit_hessian(const Objective&, Index fits);
template <class T>
std::unique_ptr<QuadraticModel<T>> explicit_hessian(const Evaluator<T>&);

bool suits_coordinate_descent(const Objective&);
template <class T>
std::unique_ptr<QuadraticModel<T>> coordinate_descent(const Evaluator<T>&);

}  // namespace fastlin
