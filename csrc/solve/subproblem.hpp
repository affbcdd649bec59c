// Solving a linear model's objective by way of a smaller one.
#pragma once

#include <optional>

#include "solve/minimizer.hpp"

namespace fastlin {

// An objective's targets, loss and penalty on other features, which have a row for each of its own
// rows. They are on the host, and must outlive this.
class Subproblem {
 public:
  // Measures the columns unless it is given their moments.
  Subproblem(const Objective& whole, const Features&, Scaling, Poll, std::optional<Moments> = {});
  Subproblem(const Subproblem&) = delete;

  const Objective& objective() const { return objective_; }

 private:
  Targets keep(const Dataset& whole);

  std::vector<Buffer> targets_;
  Dataset data_;
  Objective objective_;
};

// A method that finds the optimum among weights W = M·V, for some M with orthonormal columns that
// is known to reach it. The L2 penalty on V is that on W.
class ChangeOfBasis : public Minimizer {
 public:
  Outcome minimize(Penalty, Parameters&, const Search&) final;

 protected:
  explicit ChangeOfBasis(const Objective& whole) : whole_(whole), units_(whole.scaling) {}

  // To be called once, with the features that V multiplies.
  void pose(const Features&, Scaling, const Search&);

  // V = Mᵀ·W and W = M·V, into zeroed memory. Both have a column for each output.
  virtual void project(const Matrix& w, const Matrix& v) const = 0;
  virtual void expand(const Matrix& v, const Matrix& w) const = 0;

  const Objective& whole_;
  Scaling units_;  // of W, under which the two problems have the same intercepts

 private:
  std::optional<Subproblem> smaller_;
  std::unique_ptr<Minimizer> method_;
};

}  // namespace fastlin
