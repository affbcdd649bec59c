#pragma once

#include <functional>
#include <memory>

#include "solve/objective.hpp"

namespace fastlin {

// Where a method stands after an iteration. The parameters are worked out only when asked for.
struct Iterate {
  const std::vector<double>& loss_sums;
  std::function<Parameters()> parameters;
};

// When a method is to stop, and who follows it.
struct Search {
  // The distance from the optimum that is close enough, measured by the objective's curvature.
  double tol;
  Index max_iterations;
  Poll poll;
  // Optional. A true result, on which all ranks must agree, stops the search.
  std::function<bool(const Iterate&)> observer;

  bool stops_at(const Iterate& iterate) const { return observer && observer(iterate); }
};

struct Outcome {
  // False if the iterations ran out, the observer stopped them, or the loss was not finite.
  bool converged = false;
  Index iterations = 0;
  std::vector<double> loss_sums;
};

// A way to minimise one objective, which must outlive it. It may be asked again with a stronger or
// weaker penalty of the same kind, and then reuses what it has learnt of the rows.
class Minimizer {
 public:
  virtual ~Minimizer() = default;
  // Starts from `parameters`, and leaves the result there.
  virtual Outcome minimize(Penalty, Parameters& parameters, const Search&) = 0;
};

// Each has a file of its own. Those that do not suit every objective return null for the others.
std::unique_ptr<Minimizer> lbfgs(const Objective&);
std::unique_ptr<Minimizer> smoothing(const Objective&);
std::unique_ptr<Minimizer> row_span(const Objective&, const Search&);
std::unique_ptr<Minimizer> lone_columns(const Objective&, const Search&);

// The method that suits the objective best.
std::unique_ptr<Minimizer> choose_minimizer(const Objective&, const Search&);

// A whole fit.
Outcome minimize(const Objective&, Parameters& parameters, const Search&);

}  // namespace fastlin
