// How threads share the general form of a pass. The formulas count cycles roughly: arithmetic at
// two FMAs a cycle, and tuned terms for the loads and stores around it.
#include <cstring>
#include <limits>

#include "core/dispatch.hpp"
#include "core/random.hpp"
#include "cpu/costs.hpp"
#include "cpu/host.hpp"
#include "cpu/threads.hpp"

namespace fastlin::cpu {
namespace {

// A layer's step is a product forward, one backward and an update.
constexpr double kCallsInLayer = 3 * cost::kOperation;
// A barrier, and the operations that add up the workers' terms after it.
constexpr double kExchange = cost::kBarrier + 2 * cost::kOperation;
constexpr double kNever = std::numeric_limits<double>::infinity();

class Planner {
 public:
  Planner(const Pass& pass, int vector_bytes)
      : pass_(pass),
        model_(pass.model),
        features_(pass.examples.features),
        item_(size_of(model_.real)),
        vector_(vector_bytes / item_),
        rows_(pass.rows_at_once()),
        is_small_(model_.parameter_count() * item_ <= cost::kStaysInL2) {
    for (Index l = features_.sparse ? 1 : 0; l <= model_.layers; ++l)
      values_per_row_ += model_.widths[l];
  }

  Tiling plan() const {
    Tiling tiling = share_work();
    const double update = pass_.goal == Pass::Goal::descend ? model_.parameter_count() / 2.0 : 0;
    tiling.largest_operation =
        multiply_adds_per_row(model_, features_) * tiling.tile_rows / 16 + update;
    if (features_.sparse) return tiling;
    const Matrix& x = features_.dense;
    tiling.by_columns =
        x.row_stride == 1 && x.cols > 1 && !pass_.examples.rows.order && tiling.tile_rows > 1;
    tiling.keeps_zeros = model_.standardizer && has_zeros_to_keep(tiling.tile_rows);
    // With no gradient each feature is used once, so very wide rows go in panels that stay in L2.
    const Index column_bytes = tiling.tile_rows * item_;
    if (pass_.goal != Pass::Goal::descend && !pass_.gradient && x.cols * column_bytes > 2 << 20)
      tiling.panel = min(x.cols, round_up(max<Index>(cost::kStaysInL2 / column_bytes, 384), 16));
    return tiling;
  }

 private:
  struct Split {
    int workers;
    std::uint64_t levels = 0;
    double cycles = 0;
  };

  // Whether the first layer is large enough, and X sparse enough, for skipping zeros to repay the
  // three small products that centring by other means adds to each tile.
  bool has_zeros_to_keep(Index tile_rows) const {
    if (!is_forced() && (tile_rows < 32 || model_.inputs() < 64 || model_.widths[1] < 4 * vector_))
      return false;
    constexpr Index kSampledRows = 16, kSamples = 256;
    const Selection rows = pass_.examples.rows.window(0, kSampledRows);
    Index zeros = 0;
    with_any(features_.dense.dtype, [&]<class S>() {
      const S zero{};
      for (Index i = 0; i < kSamples; ++i) {
        const S* value =
            features_.dense.at<S>(rows[i % rows.count], random_bits(0, i) % model_.inputs());
        zeros += std::memcmp(value, &zero, sizeof(S)) == 0;
      }
    });
    return zeros > 0.6 * kSamples;
  }

  Tiling share_work() const {
    const Tiling by_rows = share_rows();
    if (pass_.goal != Pass::Goal::descend || model_.layers > 62) return by_rows;
    if (forced_ != Sharing::cheapest && forced_ != Sharing::features) return by_rows;

    Split best = split(1);
    const double alone = best.cycles;
    const int threads = threads_for(alone * double(pass_.step_count()));
    for (int workers = 2; workers <= threads; ++workers) {
      const Split other = split(workers);
      if (other.levels && (is_forced() || other.cycles < min(best.cycles, 0.9 * alone)))
        best = other;
    }
    if (!is_forced() && sharing_rows(by_rows.workers, alone) < best.cycles) return by_rows;
    return {.workers = best.workers,
            .tile_rows = tile_rows(rows_),
            .sharded = true,
            .split_levels = best.levels};
  }

  bool is_forced() const { return forced_ != Sharing::cheapest; }

  // A worker takes its rows through the whole network with no barrier and out of its own cache, but
  // pays for a gradient of its own. Where too few rows would share that cost, one worker does it
  // all and each kernel splits its own work.
  Tiling share_rows() const {
    const double work = multiply_adds_per_row(model_, features_) * (features_.sparse ? 4 : 1);
    const double cycles = rows_ * (1.5 * work / vector_ + values_per_row_ + 10);
    Index workers = min<Index>(threads_for(cycles), rows_ / (is_small_ ? 12 : 128));
    if (workers < 1 || (!is_small_ && workers < available_threads())) workers = 1;
    // Replicas save a barrier, but each must read all the other gradients whole.
    bool replicas = is_small_ && workers <= 4;
    if (is_forced()) {
      workers = forced_ == Sharing::kernels ? 1 : available_threads();
      replicas = forced_ == Sharing::replicas;
    }
    return {.workers = static_cast<int>(workers),
            .tile_rows = tile_rows(ceil_div(rows_, workers)),
            .sharded = replicas && workers > 1 && pass_.goal == Pass::Goal::descend};
  }

  // A small model's tile stays in L2. A large one's must be tall enough to pay for a trip through
  // the weights, as must any tile of sparse rows.
  Index tile_rows(Index rows) const {
    const Index fitting = max<Index>(cost::kStaysInL2 / (values_per_row_ * item_), 48);
    const Index tall = max<Index>((16 << 20) / (values_per_row_ * item_), 48);
    const Index most = features_.sparse ? tall : is_small_ ? fitting : min<Index>(tall, 512);
    rows = max<Index>(rows, 1);
    return ceil_div(rows, ceil_div(rows, most));
  }

  double between_cores(double values) const {
    return values * item_ / 64 * cost::kLineBetweenCores;
  }

  // In every step, each worker reads the others' gradients and then their new weights.
  double sharing_rows(int workers, double alone) const {
    const int threads = workers > 1 ? workers : threads_for(alone);
    if (threads == 1) return kNever;
    const double barriers = workers > 1 ? 2 : 8 * model_.layers;
    const double moved = 2.0 * model_.parameter_count() * (threads - 1) / threads;
    const double calls = model_.layers * kCallsInLayer;
    return calls + (alone - calls) / threads + between_cores(moved) + barriers * kExchange;
  }

  // The cheapest choice of levels to split, of which no two may be neighbours.
  Split split(int workers) const {
    const auto part = [&](Index level) {
      const Index width = model_.widths[level];
      return min(width, round_up(ceil_div(width, workers), Tiling::kUnitGrain));
    };
    const auto can_split = [&](Index level) {
      return workers > 1 && ceil_div(model_.widths[level], Tiling::kUnitGrain) >= workers;
    };
    const auto adding_up = [&](Index level) {
      const double values = double(rows_) * model_.widths[level];
      return between_cores(values * (workers - 1)) + ceil_div(rows_, tile_rows(rows_)) * kExchange;
    };
    const double copying = workers > 1 ? 3.0 / pass_.step_count() : 0;

    // The best so far if the level reached is whole, and if it is split.
    Split whole{workers}, parted{workers, 1, can_split(0) && !features_.sparse ? 0 : kNever};
    for (Index l = 0; l < model_.layers; ++l) {
      const auto after = [&](Split so_far, Index inputs, Index outputs, double more) {
        so_far.cycles += layer(l, inputs, outputs) + copying * inputs * outputs + more;
        return so_far;
      };
      const Index inputs = model_.widths[l], outputs = model_.widths[l + 1];
      const Split repeated = after(whole, inputs, outputs, 0);
      const Split joined = after(parted, part(l), outputs, adding_up(l + 1));
      parted = after(whole, inputs, part(l + 1), l > 0 ? adding_up(l) : 0);
      parted.levels |= std::uint64_t{2} << l;
      if (!can_split(l + 1)) parted.cycles = kNever;
      whole = joined.cycles < (is_forced() ? kNever : repeated.cycles) ? joined : repeated;
    }
    whole.cycles += rows_ * (20 + 12.0 * model_.outputs() / vector_);  // the loss
    return whole;
  }

  // One step of a layer, or of that much of it.
  double layer(Index l, Index inputs, Index outputs) const {
    const double update = 8.0 * inputs * outputs / vector_;
    const double across = ceil_div(outputs, vector_), down = ceil_div(inputs, vector_);
    if (l == 0 && features_.sparse) {
      const double stored = double(features_.sparse.nonzeros) / double(features_.rows());
      return rows_ * stored * (6 + 4 * across) + update + kCallsInLayer;
    }
    const double product = 0.6 * min((inputs + 4) * across, (outputs + 1) * (down + 4));
    return rows_ * (l > 0 ? 3 * product : 2 * product + 16 * down) + update + kCallsInLayer;
  }

  const Pass& pass_;
  const Model& model_;
  const Features& features_;
  const Index item_, vector_, rows_;
  const bool is_small_;
  const Sharing forced_ = forced_sharing();
  Index values_per_row_ = 0;
};

}  // namespace

Tiling Host::tiling(const Pass& pass) const { return Planner(pass, vector_bytes_).plan(); }

}  // namespace fastlin::cpu
