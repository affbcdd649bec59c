#include "solve/stopping.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/math.hpp"
#include "solve/samples.hpp"

namespace fastlin {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

}  // namespace

template <class T>
Yardstick<T>::Yardstick(const Evaluator<T>& evaluator)
    : evaluator_(evaluator),
      objective_(evaluator.objective()),
      stiffness_(objective_.mass() * objective_.max_curvature()) {
  // What the objective would be if every output's loss were 1.
  const double unit = objective_.mass() * objective_.outputs();
  floor_ = 1e-4 * unit, ceiling_ = kInfinity;
  if (objective_.loss().link != Link::identity) return;

  // Here outputs are in the targets' units. Medians keep outliers out of their measure.
  const Dataset& data = objective_.data;
  const double rows = objective_.ranks.total(double(data.rows().count));
  const RowSample sample(data.rows(), max(2048.0 / objective_.outputs(), 64.0) / rows);
  const std::vector<T> targets = targets_of<T>(data, sample.rows(), objective_.outputs());
  const double spread = typical_size(targets, data, sample.rows(), objective_.ranks, true);
  magnitude_ = typical_size(targets, data, sample.rows(), objective_.ranks);
  floor_ = 0.1 * unit * std::pow(spread > 0 ? spread : magnitude_ > 0 ? magnitude_ : 1, 2);
  if (!objective_.loss().bounded_slope) return;
  // However far out a row lies, it pulls no harder than this.
  const PointwiseLoss<double> loss(objective_.settings.criterion);
  ceiling_ = -unit * loss(-1e100, 0).slope * loss(1e100, 0).slope / objective_.max_curvature();
}

template <class T>
void Yardstick<T>::set_curvature(double curvature) {
  if (std::isinf(objective_.max_curvature())) stiffness_ = objective_.mass() * curvature;
}

template <class T>
double Yardstick<T>::noise(const Point<T>& point) const {
  const double eps = std::numeric_limits<T>::epsilon();
  const double error =
      2 * eps * (magnitude_ + objective_.size_of_products(point.x, evaluator_.units()));
  return stiffness_ * objective_.outputs() * error * error + 4 * eps * size(point.value());
}

template <class T>
bool Yardstick<T>::is_stationary(const Point<T>& point, double tol) const {
  const std::vector<T>&l1 = evaluator_.l1(), &l2 = evaluator_.l2();
  const Index width = objective_.widths[1];

  // The limits are loose: they are there to catch an estimate of H that is far off.
  tol = max(tol, 1e-4);
  const double most_gain = 100 * tol * tol * size(point.value()), rounding = noise(point);
  double along_weights = 0;
  for (Index j = 0, i = 0; i < evaluator_.size(); ++j) {
    // Without an intercept, features far from zero make a narrow valley. The curvature along it is
    // that of their variance alone.
    double square = 1, variance = 1;
    if (j < objective_.features()) {
      square = objective_.moments.mean_square(j, evaluator_.units()) + 1e-9;
      variance = objective_.moments.variance[j] * std::pow(evaluator_.units().scale[j], 2);
    }
    const double limit =
        stiffness_ * (most_gain * (variance > 0 ? variance : square) + rounding * square);
    const double blur = l1.empty() ? 0 : std::sqrt(stiffness_ * rounding * square);  // of a slope
    for (const Index end = min(i + width, evaluator_.size()); i < end; ++i) {
      const T x = point.x[i];
      double slope = point.gradient[i];
      if (!l1.empty() && l1[i] > 0) {
        slope += x != 0 ? std::copysign(l1[i], x) : -clamp_magnitude<double>(slope, l1[i]);
        along_weights += max(std::abs(slope) - blur, 0.0) * std::abs(x);
      }
      // Moving this parameter alone would gain at least half of slope² over its curvature.
      if (!(slope * slope <= limit + (most_gain + rounding) * l2[i])) return false;
    }
  }
  // In the narrow valleys of a lasso no single weight can gain much, though all together can. This
  // sum is the leading term of the duality gap.
  return !objective_.is_linear() ||
         along_weights <= 100 * tol * min(max(point.value(), floor_ / 100), ceiling_);
}

template class Yardstick<float>;
template class Yardstick<double>;

double Trail::decrements(Index back, Index count) const {
  const Index end = std::ssize(steps_) - back;
  double sum = 0;
  for (Index i = max<Index>(end - count, 0); i < end; ++i) sum += steps_[i].decrement;
  return sum;
}

double Trail::remaining() const {
  const double recent = decrements(0, 3), earlier = decrements(3, 3);
  return 10 * recent * (earlier > 0 ? min(recent / earlier, 0.2) : 0.2);
}

double Trail::steps_to_reach(double goal) const {
  const Index span = max<Index>(std::ssize(steps_) / 3, 3);
  const double recent = decrements(0, 2), earlier = decrements(span, 2);
  if (std::ssize(steps_) < span + 2 || !(0 < goal && goal < recent && recent < earlier))
    return kInfinity;
  return span * std::log(recent / goal) / std::log(earlier / recent);
}

bool Trail::gains_less_than(double gain) const {
  if (std::ssize(steps_) <= kWindow) return false;
  double gained = 0;
  for (const Step& step : std::span(steps_).last(kWindow)) gained += step.gain;
  return gained <= kWindow * gain;
}

bool Trail::has_stalled() const {
  const auto least = [](std::span<const Step> steps) {
    return std::ranges::min(steps, {}, &Step::decrement).decrement;
  };
  const std::span all(steps_);
  return std::ssize(all) > kWindow &&
         least(all.last(kWindow)) > least(all.first(all.size() - kWindow)) / 2;
}

}  // namespace fastlin
