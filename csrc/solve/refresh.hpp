// When a better estimate of the Hessian is worth its price.
//
// How many iterations it will save is not known beforehand. So, as one rents skis until the rent
// has come near their price, an estimate is built once the work so far is in proportion to its
// cost, unless the search is about to end anyway.
#pragma once

#include <array>
#include <limits>
#include <optional>

#include "solve/prices.hpp"

namespace fastlin {

class Refresh {
 public:
  enum Level {
    diagonal,  // from the columns' moments, which costs next to nothing
    shared,    // one block for all outputs, which undoes the correlation between features
    separate,  // a block for each output, which leaves L-BFGS little to learn
  };

  // What the last iteration did.
  struct Progress {
    Index passes = 0;
    // How many more the search seems to need with the estimate that it has.
    double passes_left = std::numeric_limits<double>::infinity();
    double gain = 0;  // as a share of the objective's size
  };

  // `most` is the highest level that may be used.
  Refresh(const Objective&, const Prices&, Level most);

  // The level to build now, if any.
  std::optional<Level> due(const Progress&);
  // The estimate no longer fits, and is to be built again at the next chance.
  void invalidate() { invalid_ = true; }

  // Another search begins, whose own work has to pay for its estimates.
  void restart() { level_.reset(), work_ = 0; }

  Index block_count(Level level) const { return level == separate ? objective_.outputs() : 1; }
  double sample_size(Level level) const { return prices_.sample_size(block_count(level), growth_); }
  bool has_worked() const { return work_ > 0; }

 private:
  std::optional<Level> choose(double most_price);

  const Objective& objective_;
  const Prices& prices_;
  std::array<double, 3> price_;  // of each level
  std::optional<Level> level_;
  bool invalid_ = false;
  double growth_ = 1;  // of the sample
  double work_ = 0;
  double recent_work_ = 0, recent_gain_ = 0;  // since the estimate was built
};

}  // namespace fastlin
