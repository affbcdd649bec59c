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
  Index fits = 1;  // how many penalties the method will be asked for

  bool stops_at(const Iterate& iterate) const { return observer && observer(iterate); }
  // For a smaller problem, whose parameters `expand` turns into this search's. Both must outlive
  // the result.
  template <class Expand>
  Search seen_through(const Expand& expand) const {
    Search inner = *this;
    if (!observer) return inner;
    inner.observer = [&](const Iterate& iterate) {
      return observer({iterate.loss_sums, [&] { return expand(iterate.parameters()); }});
    };
    return inner;
  }
};

struct Outcome {
  // False if the iterations ran out, the observer stopped them, or the loss was not finite.
  bool converged = false;
  Index iterations = 0;
  std::vector<double> loss_sums;
};

struct Solution {
  Parameters parameters;
  Outcome outcome;
};

// A way to minimise one objective, which must outlive it. It may be asked again with a stronger or
// weaker penalty of the same kind, and then reuses what it has learnt of the rows.
class Minimizer {
 public:
  virtual ~Minimizer() = default;
  // Starts from `parameters`, and leaves the result there.
  virtual Outcome minimize(Penalty, Parameters& parameters, const Search&) = 0;
  // A path: each penalty's search starts where the one before it ended.
  virtual std::vector<Solution> follow(std::span<const Penalty>, Parameters start, const Search&);
};

// Each has a file of its own. Those that do not suit every objective return null for the others.
std::unique_ptr<Minimizer> lbfgs(const Objective&);
std::unique_ptr<Minimizer> proximal_newton(const Objective&, const Search&);
std::unique_ptr<Minimizer> working_set(const Objective&, const Search&);
std::unique_ptr<Minimizer> smoothing(const Objective&);
std::unique_ptr<Minimizer> dual_ascent(const Objective&, const Search&);
std::unique_ptr<Minimizer> row_span(const Objective&, const Search&);
std::unique_ptr<Minimizer> lone_columns(const Objective&, const Search&);

// The method that suits the objective best: among those that work on it as it stands, and among
// all.
std::unique_ptr<Minimizer> direct_minimizer(const Objective&, const Search&);
std::unique_ptr<Minimizer> choose_minimizer(const Objective&, const Search&);

// A whole fit.
Outcome minimize(const Objective&, Parameters& parameters, const Search&);

}  // namespace fastlin
