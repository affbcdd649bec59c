// The same function of the raw features, written for another shift and scale.
#pragma once

#include <vector>

#include "core/operations.hpp"

namespace fastlin {

// x becomes (x - shift) × scale, for each feature. On the host.
struct Scaling {
  std::vector<double> shift, scale;

  static Scaling identity(Index features) {
    return {std::vector<double>(features, 0), std::vector<double>(features, 1)};
  }
  Standardizer view() const { return {shift.data(), scale.data()}; }
};

// Rewrites a packed first layer, a row for each feature and then any intercepts, so that it gives
// under `to` the outputs that it gave under `from`. Both hold float64, or are absent for raw
// features. A feature whose new scale is 0 loses its weights, so it must equal its new shift.
// Without intercepts the shifts must be equal.
void change_units(const Matrix& layer, Index features, Standardizer from, Standardizer to);

}  // namespace fastlin
