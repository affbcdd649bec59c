// Estimates of the Hessian for L-BFGS to start from.
//
// A linear model's Hessian has a block Σ h·zzᵀ for each output, where h is the loss's curvature at
// the row z. Once a classifier has learnt anything, most rows have next to none, so a few thousand
// of them, drawn in proportion to h, estimate a block well (Xu and others, 2016).
#pragma once

#include <memory>
#include <vector>

#include "solve/design.hpp"
#include "solve/evaluator.hpp"
#include "solve/hessian.hpp"
#include "solve/refresh.hpp"
#include "solve/samples.hpp"

namespace fastlin {

template <class T>
class Preconditioner {
 public:
  Preconditioner(const Evaluator<T>&, const Prices&);

  const Hessian<T>& hessian() const { return hessian_; }
  // Whether the estimate is good enough for a single decrement to be trusted.
  bool is_close() const { return hessian_.blocks != nullptr; }
  // The loss's mean second derivative, when it was last sampled.
  double curvature() const { return curvature_; }

  // Renews the estimate, at the point that was evaluated last, if that is due. Says whether it
  // built blocks, which know more than the secants so far.
  bool update(const Refresh::Progress&, Poll);
  void penalty_changed() { refresh_.restart(); }
  // Falls back on the diagonal at the loss's greatest curvature, along which a step always gains.
  void use_bound();

 private:
  // The share of the objective's curvature that each of the pool's rows stands for, for each
  // output or, with a `count` of 1, for their mean. `totals` are their sums over all ranks.
  struct Curvatures {
    RowSample pool;
    std::vector<std::vector<T>> shares;
    std::vector<double> totals;
  };

  Curvatures sample_curvatures(double pool_size, Index count, Poll);
  void build_diagonal(const std::vector<double>& totals);
  void build_blocks(Refresh::Level, Poll);

  const Evaluator<T>& evaluator_;
  const Objective& objective_;
  const Prices& prices_;
  bool seeks_least_norm_;
  Refresh refresh_;
  std::vector<Index> heavy_rows_ = heavy_rows(objective_.settings.criterion, objective_.data);
  double curvature_ = 1;
  std::unique_ptr<Design> design_;
  std::vector<T> diagonal_, inverse_diagonal_;
  Buffer blocks_;
  Hessian<T> hessian_;
};

}  // namespace fastlin
