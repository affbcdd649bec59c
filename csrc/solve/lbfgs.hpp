#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "engine/network.hpp"
#include "solve/hessian.hpp"

namespace fastlin {

// L-BFGS on loss_scale × Σ loss + Σ l2·x²/2 + Σ l1·|x|, an iteration at a time, from the network's
// parameters, which follow it. The caller supplies the Hessian's estimate and decides when to stop.
class Lbfgs {
 public:
  struct Settings {
    double loss_scale;
    const void* l2;  // a real for each parameter, on the host; copied
    const void* l1;  // the same, or null
    Index memory;    // how many secants to keep
    double budget;   // as proximal_direction's
    Ranks ranks;
  };

  struct Step {
    double length;     // 1 for the model's own step; 0 if no point along it was better
    double decrement;  // the objective's slope along that step, negated: twice the gain expected
    Index evaluations;
  };

  // Evaluates the starting point. The network and the data must outlive the result.
  static std::unique_ptr<Lbfgs> make(Network&, Dataset&, Settings, Poll);
  virtual ~Lbfgs() = default;

  virtual double objective() const = 0;
  // With l1, two signs of what is left to gain, from the objective's least slope g along each
  // weight: Σ |g·x|, and Σ g² over the Hessian's diagonal.
  virtual std::pair<double, double> slack() const = 0;
  virtual const std::vector<double>& loss_sums() const = 0;

  // One of these must come before the first iteration. The reals, on the host, must last until the
  // next call. Blocks are read from their upper triangles and overwritten, and start with no
  // secants.
  virtual void use_diagonal(const void* diagonal) = 0;
  virtual void use_blocks(void* blocks, Index count, bool centred, Poll) = 0;

  virtual Step iterate(Poll) = 0;
};

}  // namespace fastlin
