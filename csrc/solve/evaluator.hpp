#pragma once

#include <vector>

#include "solve/objective.hpp"

namespace fastlin {

// Parameters in working units, and what a pass over the rows says of them. The smooth part of the
// objective is all but its L1 term.
template <class T>
struct Point {
  std::vector<T> x, gradient;  // of the smooth part
  std::vector<double> loss_sums;
  double smooth = 0, l1_term = 0;

  double value() const { return smooth + l1_term; }
};

struct Step {
  double length = 0;     // 1 for the whole direction; 0 if no point along it was better
  double decrement = 0;  // minus the slope at its start: for a Newton step, twice the gain expected
  double gain = 0;       // the fall in the objective, even where that is below its rounding
  Index passes = 0;
};

// An objective in its working units and in the model's own type, as a descent sees it.
template <class T>
class Evaluator {
 public:
  explicit Evaluator(const Objective&);

  const Objective& objective() const { return objective_; }
  const Scaling& units() const { return units_; }
  Index size() const { return std::ssize(l2_); }
  // Holds the point that was evaluated last.
  const Model& model() const { return network_.model(); }

  void set_penalty(Penalty);
  // The penalty on each parameter. There is no `l1` for a smooth objective.
  const std::vector<T>& l1() const { return l1_; }
  const std::vector<T>& l2() const { return l2_; }
  // Adding the same to all of a softmax's outputs changes no probability, and only adds to an L2
  // penalty. Without an L1 penalty, a linear softmax's parameters therefore sum to zero over them.
  bool is_centred() const;

  std::vector<T> enter(Parameters) const;
  Parameters leave(const std::vector<T>& x) const;

  // Fills in the rest of the point from its x.
  void evaluate(Point<T>&, Poll);

  // Adds the penalty's value and gradient to the point's, or with a sign of -1 takes them off.
  void add_penalty(Point<T>&, T sign) const;
  // Takes a whole step with no pass over the rows, believing that it adds `change` to the smooth
  // part. That gives only the total of the loss's terms, and leaves the gradient as it is.
  void step_on_trust(Point<T>&, const std::vector<T>& direction, double change) const;
  // What a whole step would add to the L1 term.
  double l1_change(const Point<T>&, const std::vector<T>& direction) const;

  // Looks along `direction`, on which the smooth part starts with `slope`, and leaves in `found` a
  // point that meets Wolfe's conditions.
  Step line_search(const Point<T>& from, const std::vector<T>& direction, double slope,
                   Point<T>& found, Poll);

 private:
  const Objective& objective_;
  Scaling units_;
  Network network_;
  std::vector<T> l1_, l2_;
  Buffer stored_sums_, stored_gradient_;
};

}  // namespace fastlin
