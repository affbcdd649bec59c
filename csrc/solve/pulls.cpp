#include "solve/pulls.hpp"

#include <algorithm>
#include <cmath>

#include "solve/subproblem.hpp"

namespace fastlin {

Pulls::Pulls(const Objective& objective)
    : objective_(objective),
      units_(objective.working_units()),
      ratios_(objective.features()),
      width_(objective.outputs()) {
  for (Index j = 0; j < objective.features(); ++j)
    ratios_[j] = units_.scale[j] == 0 ? 0 : objective.scaling.scale[j] / units_.scale[j];
}

void Pulls::measure(const std::vector<const Parameters*>& points, Poll poll) {
  if (count_ != std::ssize(points)) network_ = objective_.network(units_, std::ssize(points));
  count_ = std::ssize(points);
  const Index all = count_ * width_;
  gradient_.resize(objective_.inputs() * all);
  std::vector<double>& layer = gradient_;  // until the pass
  for (Index j = 0; j < objective_.inputs(); ++j) {
    for (Index k = 0; k < width_; ++k) {
      for (Index v = 0; v < count_; ++v)
        layer[j * all + v * width_ + k] = (*points[v])[j * width_ + k];
    }
  }
  change_units(Matrix::packed(layer.data(), DType::float64, objective_.inputs(), all),
               objective_.features(), objective_.scaling.view(), units_.view());
  if (objective_.settings.real == DType::float64) {
    network_->write(layer.data());
  } else {
    network_->write(std::vector<float>(layer.begin(), layer.end()).data());
  }
  network_->evaluate(objective_.data, gradient_.data(), objective_.loss_scale, poll);
  objective_.ranks.sum(gradient_);
}

Parameters Pulls::all_at(Index point) const {
  Parameters result(objective_.features() * width_);
  for (Index k = 0; k < width_; ++k) {
    for (Index j = 0; j < objective_.features(); ++j) result[j * width_ + k] = at(point, j, k);
  }
  return result;
}

std::pair<Parameters, double> fit_intercepts(const Objective& objective, Poll poll) {
  const Index width = objective.outputs();
  Parameters parameters(objective.inputs() * width);
  if (objective.settings.bias) {
    // A model needs an input, so it gets a column of zeros.
    const std::vector<float> zeros(objective.data.rows().count + 1);
    const Subproblem blank(
        objective, {Matrix::packed(zeros.data(), DType::float32, objective.data.rows().count)},
        Scaling::identity(1), poll, Moments{objective.moments.weight, {0}, {0}, {0}});
    const Search search{1e-6, 200, poll};
    Parameters found(2 * width);
    direct_minimizer(blank.objective(), search)->minimize({}, found, search);
    std::copy_n(&found[width], width, parameters.end() - width);
  }
  double strongest = 0;
  Pulls pulls(objective);
  pulls.measure({&parameters}, poll);
  for (const double pull : pulls.all_at(0)) strongest = max(strongest, std::abs(pull));
  // With a margin for the rounding of the gradient.
  return {parameters,
          strongest * (objective.settings.real == DType::float64 ? 1 + 1e-5 : 1 + 1e-4)};
}

}  // namespace fastlin
