#include "solve/minimizer.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace fastlin {
namespace {

// A linear model's optimum does not depend on where the search starts. An earlier fit to other data
// can be a far worse start than zero, since a saturated loss has no curvature to steer by.
void drop_poor_start(const Objective& objective, Parameters& start, Poll poll) {
  if (std::ranges::all_of(start, [](double value) { return value == 0; })) return;
  const auto value_at = [&](const Parameters& parameters) {
    const std::vector<double> sums = objective.loss_sums(parameters, poll);
    double value = objective.loss_scale * std::reduce(sums.begin(), sums.end());
    for (const double w : std::span(parameters).first(objective.features() * objective.outputs()))
      value += objective.penalty.l2 / 2 * w * w + objective.penalty.l1 * std::abs(w);
    return value;
  };
  Parameters zeros(start.size());
  if (!(value_at(start) <= value_at(zeros))) start = std::move(zeros);
}

}  // namespace

std::unique_ptr<Minimizer> choose_minimizer(const Objective& objective, const Search& search) {
  if (objective.is_linear() && objective.ranks.size == 1 && objective.penalty.l1 == 0) {
    if (auto method = row_span(objective, search)) return method;
    if (auto method = lone_columns(objective, search)) return method;
  }
  return objective.loss().kinked ? smoothing(objective) : lbfgs(objective);
}

Outcome minimize(const Objective& objective, Parameters& parameters, const Search& search) {
  objective.data.check(objective.model(), true);
  if (objective.is_linear()) drop_poor_start(objective, parameters, search.poll);
  return choose_minimizer(objective, search)->minimize(objective.penalty, parameters, search);
}

}  // namespace fastlin
