#include "solve/spectrum.hpp"

#include <cmath>
#include <numeric>

#include "solve/design.hpp"
#include "solve/samples.hpp"
#include "solve/vectors.hpp"

namespace fastlin {

Spectrum estimate_spectrum(const Objective& objective, std::span<const Index> columns, Poll poll) {
  constexpr double kSampleValues = 1 << 18;  // which stay in cache
  constexpr int kMostSteps = 10;
  const auto column = [](std::vector<double>& values) {
    return Matrix::packed(values.data(), DType::float64, std::ssize(values));
  };
  Dataset& data = objective.data;
  const Ranks& ranks = objective.ranks;
  const double rows = ranks.total(double(data.rows().count));
  const double wanted = max(512.0, kSampleValues / (Design::prices(data, 1).values + 16));
  const RowSample sample(data.rows(), wanted / rows);
  const auto design =
      Design::of(data, {DType::float64, objective.scaling, objective.settings.bias});

  std::vector<double> weights = weights_of<double>(data, sample.rows()), norms(sample.size());
  const double weight =
      ranks.total(sample.stands_for() * std::reduce(weights.begin(), weights.end()));
  if (weight == 0) return {};
  design->squared_norms(sample.rows(), column(norms), poll);
  const auto greater = [](double a, double b) { return std::isnan(b) ? b : max(a, b); };
  std::vector<double> longest(ranks.size);
  for (Index i = 0; i < sample.size(); ++i)
    longest[ranks.rank] = greater(longest[ranks.rank], weights[i] * norms[i]);
  ranks.sum(longest);

  // The power method. Correlated features mostly lean one way, so a start of one sign is near the
  // answer.
  std::vector<double> vector(objective.inputs(), 2.2), image(vector.size());
  for (Index j = 0; j < objective.features(); ++j)
    vector[j] = 1.2 + std::cos(std::pow((columns.empty() ? j : columns[j]) + 1.0, 2));
  const auto length = [&] {
    return std::sqrt(dot(vector.data(), vector.data(), objective.inputs()));
  };
  const Sample weighted{sample.rows(), data.targets().weights ? column(weights) : Matrix{}};
  double top = 0, unused;
  for (int step = 0; step < kMostSteps; ++step) {
    const double factor = sample.stands_for() / (weight * length());
    design->product(weighted, column(vector), column(image),
                    Matrix::packed(&unused, DType::float64, 1), poll);
    for (Index j = 0; j < objective.inputs(); ++j) vector[j] = factor * image[j];
    ranks.sum(vector);
    const double previous = step > 1 ? top : 0;  // the first is low by the share of empty columns
    top = length();
    if (!(1.02 * previous < top && std::isfinite(top))) break;
  }
  return {top, std::accumulate(longest.begin(), longest.end(), 0.0, greater) * rows / weight};
}

}  // namespace fastlin
