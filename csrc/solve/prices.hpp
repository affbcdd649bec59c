#pragma once

#include "solve/objective.hpp"

namespace fastlin {

// What the parts of a fit cost, roughly, in multiply-adds of a large matrix product: a core does
// about 16 of those in a cycle. Costs are counted and never timed, so the same problem always takes
// the same path, on every rank.
struct Prices {
  explicit Prices(const Objective&);

  double rows;       // over all ranks
  double gram_row;   // adding one row to a Gram matrix
  double iteration;  // of L-BFGS: a pass for the gradient, and the vector arithmetic
  Index secants;     // how many it pays to keep

  // How many rows to draw for each of `count` blocks of the Hessian. Each time that proves too few,
  // `growth` rises.
  double sample_size(Index count, double growth) const;
  // With this many a block's eigenvalues are within a third of the truth (Marchenko and Pastur,
  // 1967).
  double ample_rows() const { return max(32 * inputs_, 2048.0); }
  // Building and factoring them; infinite if they would take too much memory.
  double blocks(Index count, double growth = 1) const;
  // Solving with them in each of a few dozen iterations.
  double solving() const;

 private:
  double inputs_, outputs_, item_;
};

}  // namespace fastlin
