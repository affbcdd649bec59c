// Search directions from an estimate of the Hessian, corrected by the last few steps.
#pragma once

#include <deque>
#include <vector>

#include "solve/hessian.hpp"

namespace fastlin {

// A step, and the change in the gradient that came with it.
template <class T>
struct Secant {
  std::vector<T> step, change;
  double curvature = 0;  // their dot product, which is positive
};

template <class T>
using Secants = std::deque<Secant<T>>;  // the oldest first

// Both fill `direction` with the step to the quadratic model's minimum, and return the slope of the
// objective along it.

// The two-loop recursion of L-BFGS (Nocedal, 1980). The blocks, if any, have been factored.
template <class T>
double smooth_direction(const Hessian<T>&, const Secants<T>&, const std::vector<T>& gradient,
                        std::vector<T>& direction, const Ranks&);

// With the penalty Σ l1·|x| beside the same model, by coordinate descent (Scheinberg and Tang,
// 2016), for which it spends about `budget` multiply-adds at most. The slope is that of the smooth
// part alone. The blocks have not been factored.
template <class T>
double proximal_direction(const Hessian<T>&, const Secants<T>&, const std::vector<T>& gradient,
                          const std::vector<T>& x, const std::vector<T>& l1, double budget,
                          std::vector<T>& direction, Poll);

}  // namespace fastlin
