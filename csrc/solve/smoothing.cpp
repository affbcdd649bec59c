// A loss with a kink at zero error has no curvature to steer by. It is approached through a series
// of smooth ones, each with the kink rounded off over a narrower width, as in Madsen and Nielsen
// (1993). The slopes at each one's optimum are feasible for the dual problem, so the duality gap
// says when the width is narrow enough.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/dispatch.hpp"
#include "core/math.hpp"
#include "solve/minimizer.hpp"
#include "solve/samples.hpp"

namespace fastlin {
namespace {

constexpr double kShrink = 6;  // of the width, from one stage to the next

template <class T>
class Smoothing final : public Minimizer {
 public:
  explicit Smoothing(const Objective& objective)
      : objective_(objective),
        stage_(objective),
        sample_(objective.data.rows(), 4096 / objective.ranks.total(objective.data.rows().count)),
        targets_(targets_of<T>(objective.data, sample_.rows(), objective.outputs())) {}

  Outcome minimize(Penalty penalty, Parameters& parameters, const Search& whole) override {
    const double spread = typical(targets_, true), magnitude = typical(targets_);
    // Errors below this are the rounding of the outputs, or as good as an exact fit.
    const auto least = [&] {
      const double size = magnitude + objective_.size_of_products(parameters, objective_.scaling);
      return max(16 * std::numeric_limits<T>::epsilon() * (size > 0 ? size : 1), 1e-9 * spread);
    };
    Search search = whole;
    search.fits = 1;
    if (whole.observer) {
      search.observer = [&](const Iterate& iterate) {
        return whole.observer(
            {objective_.loss_sums(iterate.parameters(), whole.poll), iterate.parameters});
      };
    }

    Outcome outcome;
    double error = typical(errors_at(parameters, whole.poll));
    double width = max(error > 0 ? error : spread, least());
    for (Parameters previous;;) {
      stage_.settings.criterion.smoothing = width;
      // A stage measures its gains against its width, but only the errors' size matters here. While
      // the width is near that, the stage is not the last.
      const double narrowness = max(error / width, 1.0);
      search.tol = whole.tol * std::sqrt(narrowness) *
                   std::clamp(100 / narrowness, 1.0, error > 0 ? 30.0 : 1.0);
      search.max_iterations = whole.max_iterations - outcome.iterations;
      const Outcome stage = direct_minimizer(stage_, search)->minimize(penalty, parameters, search);
      outcome.iterations += stage.iterations;
      outcome.converged = stage.converged;
      if (!stage.converged || width < 2 * least()) break;

      const std::vector<T> errors = errors_at(parameters, whole.poll);
      error = typical(errors);
      const auto [gap, size] = duality_gap(errors, 8 * max(error, width));
      if (gap <= whole.tol * (size + objective_.penalty_at(parameters, penalty)) / 4) break;

      // While the same rows lie within the width, a linear model's optimum is linear in it.
      const double next = max(width / kShrink, least());
      const Parameters reached = parameters;
      if (objective_.is_linear() && penalty.l1 == 0 && !previous.empty()) {
        const double onward = (width - next) / ((kShrink - 1) * width);
        for (std::size_t i = 0; i < reached.size(); ++i)
          parameters[i] += onward * (reached[i] - previous[i]);
      }
      previous = reached, width = next;
    }
    outcome.loss_sums = objective_.loss_sums(parameters, whole.poll);
    return outcome;
  }

 private:
  double typical(const std::vector<T>& values, bool deviation = false) const {
    return typical_size(values, objective_.data, sample_.rows(), objective_.ranks, deviation);
  }

  std::vector<T> errors_at(const Parameters& parameters, Poll poll) const {
    const Network network = objective_.network_at(parameters);
    std::vector<T> errors = outputs_of<T>(network.model(), objective_.data, sample_.rows(), poll);
    for (std::size_t i = 0; i < errors.size(); ++i) errors[i] -= targets_[i];
    return errors;
  }

  // From the sample: the gap, which is Σ (loss - smooth slope × error), and the loss with each
  // error cut off at `far`, so that outliers do not count.
  std::pair<double, double> duality_gap(const std::vector<T>& errors, double far) const {
    const PointwiseLoss<double> kinked(objective_.settings.criterion),
        smooth(stage_.settings.criterion);
    const std::vector<double> weights = weights_of<double>(
        objective_.data, sample_.rows(), objective_.loss_scale * sample_.stands_for());
    double sums[2] = {};
    for (Index i = 0; i < std::ssize(errors); ++i) {
      const double weight = weights[i / objective_.outputs()];
      const double error = clamp_magnitude<double>(errors[i], far);
      const double loss = kinked(error, 0).loss;
      sums[0] += weight * (loss - smooth(error, 0).slope * error);
      sums[1] += weight * loss;
    }
    objective_.ranks.sum(sums);
    return {sums[0], sums[1]};
  }

  const Objective& objective_;
  Objective stage_;
  RowSample sample_;
  std::vector<T> targets_;
};

}  // namespace

std::unique_ptr<Minimizer> smoothing(const Objective& objective) {
  return with_float(objective.settings.real, [&]<class T>() -> std::unique_ptr<Minimizer> {
    return std::make_unique<Smoothing<T>>(objective);
  });
}

}  // namespace fastlin
