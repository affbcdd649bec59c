// How hard the loss pulls on a linear model's weights. A weight leaves zero only where that
// outweighs the L1 penalty.
#pragma once

#include <optional>

#include "solve/minimizer.hpp"

namespace fastlin {

class Pulls {
 public:
  explicit Pulls(const Objective&);

  // Makes one pass over the rows for all the points.
  void measure(const std::vector<const Parameters*>& points, Poll);

  // The loss's gradient along one weight at one of them. The features count as centred, as they do
  // once the intercepts are at their optimum.
  double at(Index point, Index feature, Index output) const {
    return ratios_[feature] * gradient_[(feature * count_ + point) * width_ + output];
  }
  Parameters all_at(Index point) const;

 private:
  const Objective& objective_;
  Scaling units_;
  std::vector<double> ratios_;  // of the objective's scale to that of `units_`
  Index width_, count_ = 0;
  std::optional<Network> network_;  // the points, side by side in its outputs
  std::vector<double> gradient_;
};

// The optimum with all weights at zero, and the least L1 penalty that keeps them there.
std::pair<Parameters, double> fit_intercepts(const Objective&, Poll);

}  // namespace fastlin
