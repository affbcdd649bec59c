#include "solve/minimizer.hpp"

#include <algorithm>
#include <numeric>

#include "solve/samples.hpp"

namespace fastlin {
namespace {

// A linear model's optimum does not depend on where the search starts. An earlier fit to other data
// can be a far worse start than zero, since a saturated loss has no curvature to steer by.
void drop_poor_start(const Objective& objective, Parameters& start, Poll poll) {
  if (std::ranges::all_of(start, [](double value) { return value == 0; })) return;
  const auto value_at = [&](const Parameters& parameters) {
    const std::vector<double> sums = objective.loss_sums(parameters, poll);
    return objective.loss_scale * std::reduce(sums.begin(), sums.end()) +
           objective.penalty_at(parameters, objective.penalty);
  };
  Parameters zeros(start.size());
  if (!(value_at(start) <= value_at(zeros))) start = std::move(zeros);
}

// Where one class is rare, the first passes from zero would do little but find the intercept.
void start_at_base_rate(const Objective& objective, Parameters& start) {
  constexpr double kSample = 2048, kRare = 1.5;  // rows, and log-odds
  const Dataset& data = objective.data;
  const bool binary = objective.loss().link == Link::logit && objective.outputs() == 1;
  if (!binary || !objective.settings.bias) return;
  const double rows = objective.ranks.total(double(data.rows().count));
  if (rows < 8 * kSample || objective.ranks.total(bool(data.targets().offsets)) > 0) return;
  if (std::ranges::any_of(start, [](double value) { return value != 0; })) return;

  const RowSample sample(data.rows(), kSample / rows);
  const auto targets = targets_of<double>(data, sample.rows(), 1);
  const auto weights = weights_of<double>(data, sample.rows(), rows / objective.moments.weight);
  double totals[] = {0, 0};
  for (Index i = 0; i < sample.size(); ++i)
    totals[0] += weights[i] * (1 - targets[i]), totals[1] += weights[i] * targets[i];
  objective.ranks.sum(totals);
  const double log_odds = std::log((totals[1] + 1) / (totals[0] + 1));
  if (std::abs(log_odds) > kRare) start.back() = log_odds;
}

}  // namespace

std::vector<Solution> Minimizer::follow(std::span<const Penalty> penalties, Parameters start,
                                        const Search& search) {
  std::vector<Solution> solutions;
  for (const Penalty penalty : penalties) {
    Outcome outcome = minimize(penalty, start, search);
    solutions.push_back({start, std::move(outcome)});
  }
  return solutions;
}

std::unique_ptr<Minimizer> direct_minimizer(const Objective& objective, const Search& search) {
  if (objective.loss().kinked && objective.settings.criterion.smoothing == 0)
    return smoothing(objective);
  if (auto method = proximal_newton(objective, search)) return method;
  return lbfgs(objective);
}

std::unique_ptr<Minimizer> choose_minimizer(const Objective& objective, const Search& search) {
  if (objective.is_linear() && objective.ranks.size == 1) {
    if (objective.penalty.l1 == 0) {
      if (auto method = dual_ascent(objective, search)) return method;
      if (auto method = row_span(objective, search)) return method;
      if (auto method = lone_columns(objective, search)) return method;
    } else if (!objective.loss().kinked) {
      if (auto method = working_set(objective, search)) return method;
    }
  }
  return direct_minimizer(objective, search);
}

Outcome minimize(const Objective& objective, Parameters& parameters, const Search& search) {
  objective.data.check(objective.model(), true);
  if (objective.is_linear()) {
    drop_poor_start(objective, parameters, search.poll);
    start_at_base_rate(objective, parameters);
  }
  return choose_minimizer(objective, search)->minimize(objective.penalty, parameters, search);
}

}  // namespace fastlin
