#include "solve/objective.hpp"

#include <cmath>
#include <limits>

#include "core/dispatch.hpp"
#include "core/summary.hpp"

namespace fastlin {

Moments Moments::of(const Matrix& table) {
  const std::vector<double> zeros(table.cols);
  Moments moments{*table.at<double>(ColumnStatistics::weight), zeros, zeros, zeros};
  for (Index j = 0; moments.weight > 0 && j < table.cols; ++j) {
    const Summary<double> column = summary_of(table, j);
    moments.mean[j] = column.mean;
    moments.variance[j] = column.squared_deviations / moments.weight;
    const double elsewhere = moments.weight - max(column.at_least, column.at_greatest);
    const double range = column.greatest - column.least;
    const double spread = elsewhere > 0 ? std::sqrt(column.squared_deviations / elsewhere) : 0;
    moments.spread[j] = spread > 0 ? min(spread, range) : range;
  }
  return moments;
}

Objective Objective::of(const Network& network, Dataset& data, Moments moments, double loss_scale,
                        Penalty penalty, Ranks ranks) {
  const Model& model = network.model();
  Scaling scaling = Scaling::identity(model.inputs());
  with_float(model.real, [&]<class T>() {
    const auto fetch = [&](const void* stored, std::vector<double>& to) {
      if (!stored) return;
      std::vector<T> values(to.size());
      network.device().download(values.data(), stored, values.size() * sizeof(T));
      to.assign(values.begin(), values.end());
    };
    fetch(model.standardizer.shift, scaling.shift);
    fetch(model.standardizer.scale, scaling.scale);
  });
  Model settings = model;
  settings.standardizer = {};
  settings.parameters = nullptr;
  return {data,     std::move(moments), {model.widths, model.widths + model.layers + 1},
          settings, std::move(scaling), loss_scale,
          penalty,  std::move(ranks)};
}

Model Objective::model() const {
  Model model = settings;
  model.widths = widths.data();
  return model;
}

double Objective::max_curvature() const {
  if (loss().link == Link::log) return std::numeric_limits<double>::infinity();
  return loss().kinked ? 1 / settings.criterion.smoothing : loss().curvature;
}

Network Objective::network(const Scaling& units, Index members) const {
  return with_float(settings.real, [&]<class T>() {
    const std::vector<T> shift(units.shift.begin(), units.shift.end());
    const std::vector<T> scale(units.scale.begin(), units.scale.end());
    Model model = settings;
    model.standardizer = {shift.data(), scale.data()};
    model.criterion.members = members;
    std::vector<Index> all = widths;
    all.back() *= members;
    return Network(borrow(data.device()), std::move(all), model);
  });
}

void Objective::change_units(Parameters& parameters, const Scaling& from, const Scaling& to) const {
  fastlin::change_units(Matrix::packed(parameters.data(), DType::float64, inputs(), widths[1]),
                        features(), from.view(), to.view());
}

Scaling Objective::working_units() const {
  Scaling units{settings.bias ? moments.mean : scaling.shift, scaling.scale};
  // A feature that the penalty outweighs stays as small as the penalty makes it.
  const double widest = std::sqrt(mass() / penalty.l2);
  with_float(settings.real, [&]<class T>() {
    for (Index j = 0; j < features(); ++j) {
      const double offset = moments.mean[j] - units.shift[j];
      const double size = moments.spread[j] + std::abs(offset);
      const double most =
          min<double>(std::abs(scaling.scale[j]) * widest, std::numeric_limits<T>::max());
      units.scale[j] = size > 0 && scaling.scale[j] != 0 ? T(min(1 / size, most)) : 0;
      units.shift[j] = T(units.shift[j]);
    }
  });
  return units;
}

Network Objective::network_at(Parameters parameters) const {
  const Scaling units = working_units();
  change_units(parameters, scaling, units);
  Network result = network(units);
  with_float(settings.real, [&]<class T>() {
    result.write(std::vector<T>(parameters.begin(), parameters.end()).data());
  });
  return result;
}

double Objective::penalty_at(const Parameters& parameters, Penalty strengths) const {
  double value = 0;
  for (const double w : std::span(parameters).first(features() * widths[1]))
    value += strengths.l2 / 2 * w * w + strengths.l1 * std::abs(w);
  return value;
}

std::vector<double> Objective::loss_sums(const Parameters& parameters, Poll poll) const {
  std::vector<double> sums = network_at(parameters).evaluate(data, nullptr, 1, poll);
  ranks.sum(sums);
  return sums;
}

}  // namespace fastlin
