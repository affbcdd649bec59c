// A series of smaller problems that ends at the same optimum, for an L1 penalty on many columns.
//
// Few weights leave zero, so each round solves for only those that have, and for those that the
// gradient pulls hardest (Johnson and Guestrin, 2015). One pass over all the columns then shows
// whether any other should have joined them. Along a path a round covers several penalties, which
// share that pass.
#include <algorithm>
#include <cmath>

#include "solve/column_subset.hpp"
#include "solve/pulls.hpp"
#include "solve/quadratic_model.hpp"
#include "solve/subproblem.hpp"

namespace fastlin {
namespace {

constexpr Index kFewestFeatures = 256;  // worth the trouble
constexpr Index kRoughRounds = 12;      // after these the set only grows, so the rounds must end
constexpr double kRoughTol = 1e-2;

class WorkingSet final : public Minimizer {
 public:
  explicit WorkingSet(const Objective& objective)
      : objective_(objective),
        width_(objective.outputs()),
        pulls_(objective),
        chosen_(objective.features()) {}

  Outcome minimize(Penalty penalty, Parameters& parameters, const Search& search) override {
    Solution solution = std::move(follow({&penalty, 1}, parameters, search)[0]);
    parameters = std::move(solution.parameters);
    return solution.outcome;
  }

  std::vector<Solution> follow(std::span<const Penalty> penalties, Parameters start,
                               const Search& search) override {
    std::vector<Solution> solutions;
    while (solutions.size() < penalties.size()) {
      // Beyond about 8 outputs a pass costs in proportion to them.
      const auto left = penalties.subspan(solutions.size());
      const auto batch = left.first(min(std::ssize(left), max<Index>(8 / width_, 1)));
      solve_batch(batch, solutions.empty() ? start : solutions.back().parameters, search,
                  solutions);
    }
    return solutions;
  }

 private:
  // The gradient along each weight at the optimum for one penalty.
  struct Known {
    double l1;
    Parameters gradient;
  };

  void solve_batch(std::span<const Penalty> batch, Parameters start, const Search& whole,
                   std::vector<Solution>& solutions) {
    std::vector<double> scores =
        whole_ ? std::vector<double>() : expected_scores(batch.back().l1, start, whole.poll);
    Index spent = 0;  // iterations on the first of the batch
    for (Index round = 0; !batch.empty(); ++round) {
      Search search = whole;
      search.max_iterations -= spent;
      const bool crowded =
          !whole_ && choose(scores, start, round < kRoughRounds && batch.size() == 1);
      if (!whole_ && (2 * std::ssize(columns_) > objective_.features() || batch.back().l1 == 0))
        whole_ = direct_minimizer(objective_, whole);
      // While many more wait than had room, this set is not the last.
      const bool rough = crowded && !whole_ && search.tol < kRoughTol;
      if (rough) search.tol = kRoughTol;
      search.fits = std::ssize(batch);
      std::vector<Solution> found =
          whole_ ? whole_->follow(batch, start, search) : solve_on_set(batch, start, search);
      spent = found[0].outcome.iterations += spent;

      Index accepted = std::ssize(found);
      if (!whole_) accepted = check(batch, found, search, rough, scores);
      start = found[max<Index>(accepted - 1, 0)].parameters;
      std::move(found.begin(), found.begin() + accepted, std::back_inserter(solutions));
      batch = batch.subspan(accepted);
      if (accepted > 0) spent = 0;
    }
  }

  // Each column's score is its strongest pull over the penalty: it belongs in the set from 1 up.
  void raise_scores(std::vector<double>& scores, const Parameters& gradient, double l1) const {
    for (Index k = 0; k < width_; ++k) {
      for (Index j = 0; j < objective_.features(); ++j)
        scores[j] = max(scores[j], std::abs(gradient[j * width_ + k]) * (1 / l1));
    }
  }

  // While no weight joins or leaves, a lasso's gradient is linear in the penalty.
  std::vector<double> expected_scores(double l1, const Parameters& start, Poll poll) {
    if (known_.empty()) {
      pulls_.measure({&start}, poll);
      known_ = {{0, pulls_.all_at(0)}};
    }
    const Known &last = known_.back(), &before = known_.front();
    Parameters gradient = last.gradient;
    if (before.l1 > last.l1 && last.l1 > l1) {
      const double onward = min((last.l1 - l1) / (before.l1 - last.l1), 10.0);
      for (std::size_t i = 0; i < gradient.size(); ++i)
        gradient[i] += onward * (gradient[i] - before.gradient[i]);
    }
    std::vector<double> scores(objective_.features());
    raise_scores(scores, gradient, l1);
    if (last.l1 > l1) raise_scores(scores, last.gradient, last.l1);
    std::ranges::fill(chosen_, false);
    return scores;
  }

  // Adds the columns that have a weight, and those with the best scores. Says whether there was no
  // room for many that should join. With `may_drop`, idle columns then make way.
  bool choose(const std::vector<double>& scores, const Parameters& start, bool may_drop) {
    const auto has_weight = [&](Index j) {
      return std::any_of(&start[j * width_], &start[j * width_] + width_,
                         [](double w) { return w != 0; });
    };
    constexpr double kLeastScore = 0.6;
    std::vector<Index> waiting;
    Index moved = 0, pulled = 0;
    for (Index j = 0; j < objective_.features(); ++j) {
      if (has_weight(j)) chosen_[j] = true, ++moved;
      if (!chosen_[j] && scores[j] > kLeastScore) waiting.push_back(j), pulled += scores[j] > 1;
    }
    // A round costs a pass over all the columns, beside which a few more in the set are cheap.
    const Index fewest = std::clamp<Index>(objective_.features() / 64, 64, 256);
    const Index room = min(std::ssize(waiting), fewest + max(moved / 2, min(moved, 2 * pulled)));
    const bool crowded = may_drop && pulled > room;
    for (Index j = 0; crowded && j < objective_.features(); ++j) chosen_[j] = has_weight(j);
    std::ranges::nth_element(waiting, waiting.begin() + room, std::greater{},
                             [&](Index j) { return scores[j]; });
    for (const Index j : std::span(waiting).first(room)) chosen_[j] = true;

    columns_.clear();
    for (Index j = 0; j < objective_.features(); ++j) {
      if (chosen_[j]) columns_.push_back(j);
    }
    if (columns_.empty()) columns_ = {0};  // a model needs an input
    return crowded;
  }

  std::vector<Solution> solve_on_set(std::span<const Penalty> batch, const Parameters& start,
                                     const Search& search) const {
    const auto pick = [&](const std::vector<double>& all) {
      std::vector<double> some;
      for (const Index j : columns_) some.push_back(all[j]);
      return some;
    };
    const Moments& moments = objective_.moments;
    const ColumnSubset features(objective_.data, columns_, search.poll);
    const Subproblem smaller(
        objective_, features.view(),
        {pick(objective_.scaling.shift), pick(objective_.scaling.scale)}, search.poll,
        Moments{moments.weight, pick(moments.mean), pick(moments.variance), pick(moments.spread)});

    std::vector<Index> inputs = columns_;
    if (objective_.settings.bias) inputs.push_back(objective_.features());
    const auto expanded = [&](const Parameters& reduced) {
      Parameters all(start.size());
      for (Index i = 0; const Index j : inputs)
        std::copy_n(&reduced[width_ * i++], width_, &all[j * width_]);
      return all;
    };
    Parameters reduced;
    for (const Index j : inputs)
      reduced.insert(reduced.end(), &start[j * width_], &start[j * width_] + width_);

    std::vector<Solution> found = direct_minimizer(smaller.objective(), search)
                                      ->follow(batch, reduced, search.seen_through(expanded));
    for (Solution& solution : found) solution.parameters = expanded(solution.parameters);
    return found;
  }

  // How many of the solutions, from the first, are those of the whole problem too. The others leave
  // their columns' scores.
  Index check(std::span<const Penalty> batch, const std::vector<Solution>& found,
              const Search& search, bool rough, std::vector<double>& scores) {
    if (!found[0].outcome.converged && found.size() == 1) return 1;
    std::vector<const Parameters*> points;
    for (const Solution& solution : found) points.push_back(&solution.parameters);
    pulls_.measure(points, search.poll);

    // A search that did not converge is not repeated.
    const Index count = std::ssize(found);
    Index accepted = rough ? 0 : count;
    for (Index j = 0; j < objective_.features(); ++j) {
      for (Index k = 0; !chosen_[j] && k < width_; ++k) {
        for (Index v = 0; v < accepted; ++v) {
          const bool pulled = std::abs(pulls_.at(v, j, k)) > batch[v].l1 * (1 + search.tol / 10);
          if (pulled && found[v].outcome.converged) accepted = v;
        }
      }
    }
    for (Index v = max<Index>(accepted - 2, 0); v < accepted; ++v) {
      if (known_.size() == 2) known_.erase(known_.begin());
      known_.push_back({batch[v].l1, pulls_.all_at(v)});
    }
    std::ranges::fill(scores, 0);
    for (Index v = accepted; v < count; ++v) raise_scores(scores, pulls_.all_at(v), batch[v].l1);
    return accepted;
  }

  const Objective& objective_;
  Index width_;
  Pulls pulls_;
  std::vector<char> chosen_;
  std::vector<Index> columns_;        // the chosen ones
  std::vector<Known> known_;          // the last two
  std::unique_ptr<Minimizer> whole_;  // once a set would hold most of the columns
};

}  // namespace

std::unique_ptr<Minimizer> working_set(const Objective& objective, const Search& search) {
  if (objective.features() < kFewestFeatures || !ColumnSubset::can_read(objective.data))
    return nullptr;
  // A single fit on many rows takes too few passes to pay for copies.
  if (search.fits == 1 && objective.data.rows().count > 8 * objective.features()) return nullptr;
  // Here one Gram matrix serves the whole path.
  const bool tall_path = search.fits > 1 && objective.data.rows().count >= objective.features();
  if (tall_path && objective.loss().quadratic && suits_explicit_hessian(objective, search.fits))
    return nullptr;
  return std::make_unique<WorkingSet>(objective);
}

}  // namespace fastlin
