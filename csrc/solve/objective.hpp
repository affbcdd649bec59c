// What every full-batch method minimises:
//
//     loss_scale × Σ weight × loss(row)  +  l2/2 × ‖W‖²  +  l1 × ‖W‖₁
//
// The sum covers the rows of all ranks. W are the weights on the scaled features, and intercepts
// take no penalty.
#pragma once

#include <cmath>
#include <vector>

#include "core/ranks.hpp"
#include "engine/network.hpp"
#include "engine/units.hpp"

namespace fastlin {

// A model's parameters on the host, laid out as Model describes.
using Parameters = std::vector<double>;

struct Penalty {
  double l1 = 0, l2 = 0;
};

// What the methods need to know of each column, over the rows of all ranks.
struct Moments {
  double weight = 0;  // the rows' total
  std::vector<double> mean, variance;
  // How far the values lie from the rest when they are off the column's most common extreme: the
  // standard deviation of a continuous column, about 1 for an indicator, and 0 for a constant.
  std::vector<double> spread;

  // From ColumnStatistics' table.
  static Moments of(const Matrix& table);

  // The weighted mean of ((x - shift) × scale)² in column j.
  double mean_square(Index j, const Scaling& units) const {
    const double offset = (mean[j] - units.shift[j]) * units.scale[j];
    return variance[j] * units.scale[j] * units.scale[j] + offset * offset;
  }
};

struct Objective {
  Dataset& data;
  Moments moments;
  std::vector<Index> widths;
  Model settings;   // but for its widths, standardizer and parameters
  Scaling scaling;  // under which parameters are given, returned and penalised
  double loss_scale = 1;
  Penalty penalty;
  Ranks ranks;

  // The objective of `network`'s own shape, loss and scaling.
  static Objective of(const Network& network, Dataset& data, Moments, double loss_scale, Penalty,
                      Ranks);

  Model model() const;
  LossTraits loss() const { return settings.criterion.traits(); }
  // The most that the loss curves along one output, which may be infinite.
  double max_curvature() const;
  bool is_linear() const { return widths.size() == 2; }
  // Softmax is the one loss that does not treat each output by itself.
  bool couples_outputs() const {
    return settings.criterion.kind == LossKind::softmax_cross_entropy;
  }
  Index features() const { return widths.front(); }
  Index inputs() const { return features() + settings.bias; }
  Index outputs() const { return widths.back(); }
  // The factor on the mean loss of a row.
  double mass() const { return loss_scale * moments.weight; }

  // A network of this shape and loss on the data's device, under any scaling.
  Network network(const Scaling&, Index members = 1) const;
  void change_units(Parameters&, const Scaling& from, const Scaling& to) const;
  // Centred features of about unit size, rounded to the model's type. Methods work in these, so
  // that their path does not depend on the units that the columns came in.
  Scaling working_units() const;
  // A network under those units that holds `parameters`. Unlike the caller's, it loses no digits to
  // a column that lies far from zero.
  Network network_at(Parameters parameters) const;

  // The root mean square of the products that a first layer with these parameters adds up, over
  // its outputs. Their rounding is in proportion.
  template <class T>
  double size_of_products(const std::vector<T>& parameters, const Scaling& units) const {
    double squares = 0;
    for (Index j = 0, width = widths[1]; j < features(); ++j) {
      const double square = settings.bias ? moments.variance[j] * units.scale[j] * units.scale[j]
                                          : moments.mean_square(j, units);
      for (Index i = j * width; i < (j + 1) * width; ++i)
        squares += square * parameters[i] * parameters[i];
    }
    return std::sqrt(squares / widths[1]);
  }

  // The penalty on the first layer's weights.
  double penalty_at(const Parameters&, Penalty) const;
  // The weighted sum of each term of the loss.
  std::vector<double> loss_sums(const Parameters&, Poll) const;
};

// A pointer to a device that some data set keeps alive.
inline std::shared_ptr<Device> borrow(Device& device) { return {std::shared_ptr<void>(), &device}; }

}  // namespace fastlin
