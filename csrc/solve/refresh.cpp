#include "solve/refresh.hpp"

namespace fastlin {

Refresh::Refresh(const Objective& objective, const Prices& prices, Level most)
    : objective_(objective), prices_(prices) {
  // A diagonal is charged for the iterations that L-BFGS needs to adjust to it.
  price_ = {3 * prices.iteration, prices.blocks(1), prices.blocks(objective.outputs())};
  for (int level = most + 1; level <= separate; ++level)
    price_[level] = std::numeric_limits<double>::infinity();
}

std::optional<Refresh::Level> Refresh::due(const Progress& progress) {
  work_ += progress.passes * prices_.iteration;
  recent_work_ += progress.passes * prices_.iteration;
  recent_gain_ += progress.gain;
  // A new estimate may save half of the iterations that are left.
  std::optional<Level> level = choose(progress.passes_left * prices_.iteration / 2);
  if (!level && invalid_) level = level_;
  if (level) level_ = level, invalid_ = false, recent_work_ = recent_gain_ = 0;
  return level;
}

std::optional<Refresh::Level> Refresh::choose(double most_price) {
  const double iteration = prices_.iteration;
  // At the start all outputs curve alike.
  if (!level_) return price_[shared] + prices_.solving() <= 8 * iteration ? shared : diagonal;
  for (const Level higher : {separate, shared}) {
    if (higher > *level_ && price_[higher] + prices_.solving() <= 2 * work_)
      return price_[higher] <= most_price ? std::optional(higher) : std::nullopt;
  }

  const bool has_blocks = *level_ != diagonal, curvature_varies = !objective_.loss().quadratic;
  const bool soon_replaced = *level_ == shared && price_[separate] < 24 * iteration;
  const double price = price_[*level_];
  if (soon_replaced || !objective_.is_linear() || (has_blocks && price > most_price)) return {};

  // The curvature has changed if the objective has. A dear estimate waits for a larger change, and
  // so does one as rough as a diagonal.
  const double enough = has_blocks ? min(0.005 * price / iteration, 0.1) : 0.4;
  if (curvature_varies && recent_gain_ > enough)
    return 1.5 * recent_work_ >= price ? level_ : std::nullopt;

  // If it has not, and convergence is slow all the same, the sample may have been too small.
  if (has_blocks && sample_size(*level_) < prices_.rows) {
    const double larger = prices_.blocks(block_count(*level_), 4 * growth_);
    if (recent_work_ < larger + 6 * iteration || larger > most_price) return {};
    growth_ *= 4;
    price_[*level_] = larger;
    return level_;
  }
  return curvature_varies && recent_work_ >= 2 * price + 8 * iteration ? level_ : std::nullopt;
}

}  // namespace fastlin
