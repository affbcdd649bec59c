#include "solve/prices.hpp"

#include <algorithm>
#include <limits>

#include "cpu/costs.hpp"
#include "solve/design.hpp"

namespace fastlin {
namespace {

using cpu::cost::kGpuSpeed, cpu::cost::kSolverOverhead;

constexpr double kMostBlockBytes = 256 << 20;

}  // namespace

Prices::Prices(const Objective& objective)
    : inputs_(objective.inputs()),
      outputs_(objective.outputs()),
      item_(size_of(objective.settings.real)) {
  const double size = objective.model().parameter_count(), width = objective.widths[1];
  const RowPrices row = Design::prices(objective.data, objective.widths[1]);
  // The loss takes an exponential, about 6 cycles, for each output. A later layer takes one product
  // forward and two back.
  const double visit = row.products + 200 + 100 * outputs_ + 3 * (size - inputs_ * width);
  const double own = objective.data.rows().count;
  // A GPU takes the passes and the Gram matrices of dense rows. All else stays on the host.
  const double speed = objective.data.device().is_host() ? 1 : kGpuSpeed;
  const double gram_speed = objective.data.features().sparse ? 1 : speed;
  double sums[] = {own, own * visit / speed, own * row.gram / gram_speed};
  objective.ranks.sum(sums);
  rows = sums[0];
  gram_row = sums[2] / max(rows, 1.0) + 1000;  // and fetching it from wherever it lies

  // A secant is four sweeps of vectors that are too long for the cache, at 10 for each parameter.
  // More of them save iterations, so they may take a quarter of the pass's time, and 512 MB.
  secants = Index(min(std::clamp(sums[1] / (160 * size), 3.0, 30.0), 3 + 0x1p26 / size));
  iteration = kSolverOverhead + sums[1] + size * (200 + 40 * secants);
}

double Prices::sample_size(Index count, double growth) const {
  // As many as one iteration pays for. Under 2.5 for each input a block is close to singular.
  const double affordable = iteration / (count * gram_row);
  // On long data a far larger sample costs little beside the passes that it saves.
  const double enough = max(ample_rows(), affordable / 8);
  return min(growth * std::clamp(affordable, 2.5 * inputs_, enough), rows);
}

double Prices::blocks(Index count, double growth) const {
  const double entries = inputs_ * inputs_;
  if (count * entries * item_ > kMostBlockBytes) return std::numeric_limits<double>::infinity();
  // Cholesky's n³/6 runs at half a product's speed, and each entry is cleared, summed and mirrored.
  const double factoring = entries * (inputs_ / 3 + 100) + kSolverOverhead / 4;
  return kSolverOverhead + count * (sample_size(count, growth) * gram_row + factoring);
}

// Two vectors go through both triangles in each of 25 iterations, at a third of a product's speed.
double Prices::solving() const { return 150 * outputs_ * inputs_ * inputs_; }

}  // namespace fastlin
