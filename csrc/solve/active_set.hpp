// Minimises gᵀd + dᵀHd/2 + Σ l1·|x + d| for an explicit positive definite H, exactly.
//
// While the signs of the non-zero weights hold, that is a linear system. A step towards its
// solution stops where a weight reaches zero, and at the solution the weights that the slope pulls
// on hardest join (Osborne, Presnell and Turlach, 2000). The system's Cholesky factor is updated,
// and kept from one call to the next. Unlike coordinate descent, this does not slow down on
// correlated columns.
#pragma once

#include <span>
#include <vector>

#include "engine/engine.hpp"
#include "solve/host_matrix.hpp"

namespace fastlin {

class ActiveSet {
 public:
  // A float64 H, with both triangles.
  explicit ActiveSet(const Matrix& hessian);

  // To be called when H has changed.
  void forget() { active_.clear(); }

  // Moves `x` to the minimum, and `gradient` to the quadratic's gradient there.
  void minimize(std::span<const double> l1, std::vector<double>& x, std::vector<double>& gradient,
                Poll);

 private:
  Index count() const { return std::ssize(active_); }
  Matrix factor() const { return factor_.row_range({0, count()}).col_range({0, count()}); }
  void add(std::span<const Index> joining, Poll);
  void remove(Index position);

  Matrix hessian_;
  HostMatrix factor_;  // U, where UᵀU is H on the active weights, in their order
  std::vector<Index> active_;
};

}  // namespace fastlin
