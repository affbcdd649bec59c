// All that is known of each loss. Kernels, solvers and Python read it from here.
#pragma once

#include "core/activations.hpp"

namespace fastlin {

// In the order of `Losses` below. All but the first are pointwise: each output meets its own
// target.
enum class LossKind : std::uint8_t {
  softmax_cross_entropy,
  sigmoid_cross_entropy,
  squared_error,
  absolute_error,
  huber,
  quantile,
  poisson,
  gamma,
  tweedie,
};

// What an output is, in terms of the prediction: the prediction itself, its logarithm, and so on.
enum class Link : std::uint8_t { identity, log, logit, softmax };

// How a regressor's targets are standardised: by their mean and deviation, by a median and a spread
// that outliers cannot inflate, or by dividing them by their mean.
enum class TargetScale : std::uint8_t { none, moments, robust, mean };

enum class TargetRange : std::uint8_t { any, non_negative, positive };

// The variance factor of the distribution whose likelihood the loss is, if there is one.
enum class Dispersion : std::uint8_t { none, fixed, estimated };

struct LossTraits {
  const char* name;
  const char* parameter = nullptr;  // the estimators' setting for Criterion::parameter, if any
  Link link = Link::identity;
  TargetScale target_scale = TargetScale::none;
  TargetRange target_range = TargetRange::any;
  Dispersion dispersion = Dispersion::none;
  double degree = 0;      // targets and predictions k times as large give k^degree times the loss
  double quantile = 0.5;  // the one that a robustly scaled loss predicts
  double curvature = 2;   // at most, or where there is no bound, for standardised targets
  bool quadratic = false;
  bool kinked = false;  // it has no curvature unless it is smoothed
  bool bounded_slope = false;
  bool scored_by_deviance = false;  // `score` is the share of this loss that is explained, not R²
};

struct Criterion {
  LossKind kind = LossKind::softmax_cross_entropy;
  double parameter = 1;
  Index members = 1;  // models side by side in the outputs, all with the same targets
  // Above 0, a kink is rounded off by a parabola whose curvature is 1 / smoothing.
  double smoothing = 0;

  // How many separate sums a loss reports: one for each softmax or pointwise output.
  FASTLIN_INLINE Index terms(Index outputs) const {
    return kind == LossKind::softmax_cross_entropy ? members : outputs;
  }
  FASTLIN_INLINE LossTraits traits() const;
};

// A loss and its first two derivatives along the output. Callers pay only for those they read.
template <class V>
struct LossPoint {
  V loss, slope, curvature;
};

// A row of no weight adds nothing, even if its loss has overflowed. A NaN still comes through.
template <class V>
FASTLIN_INLINE V weighted_loss(V loss, V slope, V weight) {
  return (weight == V{} ? slope : loss) * weight;
}

template <class V>
struct LossSettings {
  V parameter, smoothing;
};

namespace losses {

// The loss whose slope is error / width, held between `low` and `high`. A width of 0 is a kink.
template <class V>
FASTLIN_INLINE LossPoint<V> clamped_slope(V error, V low, V high, V width) {
  const V zero{}, one = splat<V>(1), gain = one / (width > zero ? width : one);
  const V kinked = error > zero ? high : (error < zero ? low : error);
  const V slope = width > zero ? max(min(error * gain, high), low) : kinked;
  return {slope * (error - splat<V>(0.5) * width * slope), slope,
          slope == low ? zero : (slope == high ? zero : gain)};
}

// exp(x) and its derivative. Far beyond any target it goes on as a straight line, so that a poor
// start or a far row gives a large loss, and a slope that leads back, rather than an infinity.
template <class V>
struct Growth {
  V value, slope;

  FASTLIN_INLINE explicit Growth(V x) {
    const V held = min(x, splat<V>(sizeof(typename Math<V>::Scalar) == 4 ? 40 : 200));
    slope = Math<V>::exp(held);
    value = slope * (splat<V>(1) + (x - held));
  }
};

// Its kernels are their own, since it couples the outputs.
struct SoftmaxCrossEntropy {
  FASTLIN_INLINE static LossTraits traits(double) {
    return {.name = "softmax",
            .link = Link::softmax,
            .dispersion = Dispersion::fixed,
            .curvature = 0.5,
            .bounded_slope = true};
  }
};

struct SigmoidCrossEntropy {
  FASTLIN_INLINE static LossTraits traits(double) {
    return {.name = "sigmoid",
            .link = Link::logit,
            .dispersion = Dispersion::fixed,
            .curvature = 0.25,
            .bounded_slope = true};
  }
  template <class V>
  FASTLIN_INLINE static LossPoint<V> at(V output, V target, const LossSettings<V>&) {
    const V zero{}, one = splat<V>(1), decay = Math<V>::exp(-Math<V>::abs(output));
    // An infinite logit on the right side costs nothing, rather than 0 × inf.
    const V miss = output >= zero ? one - target : -target;
    return {(miss == zero ? zero : miss * output) + Math<V>::log1p(decay),
            sigmoid_from_decay(output, decay) - target, decay / ((one + decay) * (one + decay))};
  }
};

struct SquaredError {
  FASTLIN_INLINE static LossTraits traits(double) {
    return {.name = "squared_error",
            .target_scale = TargetScale::moments,
            .dispersion = Dispersion::estimated,
            .degree = 2,
            .quadratic = true};
  }
  template <class V>
  FASTLIN_INLINE static LossPoint<V> at(V output, V target, const LossSettings<V>&) {
    const V error = output - target;
    return {error * error, error + error, splat<V>(2)};
  }
};

struct AbsoluteError {
  FASTLIN_INLINE static LossTraits traits(double) {
    return {.name = "absolute_error",
            .target_scale = TargetScale::robust,
            .degree = 1,
            .kinked = true,
            .bounded_slope = true};
  }
  template <class V>
  FASTLIN_INLINE static LossPoint<V> at(V output, V target, const LossSettings<V>& settings) {
    return clamped_slope(output - target, splat<V>(-1), splat<V>(1), settings.smoothing);
  }
};

// e²/2 within the threshold, as PyTorch's.
struct Huber {
  FASTLIN_INLINE static LossTraits traits(double) {
    return {.name = "huber",
            .parameter = "huber_delta",
            .target_scale = TargetScale::robust,
            .degree = 2,
            .curvature = 1,
            .bounded_slope = true};
  }
  template <class V>
  FASTLIN_INLINE static LossPoint<V> at(V output, V target, const LossSettings<V>& settings) {
    return clamped_slope(output - target, -settings.parameter, settings.parameter, splat<V>(1));
  }
};

// The pinball loss.
struct Quantile {
  FASTLIN_INLINE static LossTraits traits(double quantile) {
    return {.name = "quantile",
            .parameter = "quantile",
            .target_scale = TargetScale::robust,
            .degree = 1,
            .quantile = quantile,
            .curvature = 1,
            .kinked = true,
            .bounded_slope = true,
            .scored_by_deviance = true};
  }
  template <class V>
  FASTLIN_INLINE static LossPoint<V> at(V output, V target, const LossSettings<V>& settings) {
    const V quantile = settings.parameter;
    return clamped_slope(output - target, -quantile, splat<V>(1) - quantile, settings.smoothing);
  }
};

// The last three are unit deviances, for the mean exp(output) and a variance of mean^power.
FASTLIN_INLINE LossTraits deviance_traits(const char* name, const char* parameter, double power) {
  return {.name = name,
          .parameter = parameter,
          .link = Link::log,
          .target_scale = TargetScale::mean,
          .target_range = power < 2 ? TargetRange::non_negative : TargetRange::positive,
          .dispersion = power == 1 ? Dispersion::fixed : Dispersion::estimated,
          .degree = 2 - power,
          .scored_by_deviance = true};
}

struct Poisson {
  FASTLIN_INLINE static LossTraits traits(double) { return deviance_traits("poisson", nullptr, 1); }
  template <class V>
  FASTLIN_INLINE static LossPoint<V> at(V output, V target, const LossSettings<V>&) {
    const V two = splat<V>(2), log_target = Math<V>::log(target > V{} ? target : splat<V>(1));
    const Growth<V> mean(output);
    return {two * (target * (log_target - output) + (mean.value - target)),
            two * (mean.slope - target), two * mean.slope};
  }
};

struct Gamma {
  FASTLIN_INLINE static LossTraits traits(double) { return deviance_traits("gamma", nullptr, 2); }
  template <class V>
  FASTLIN_INLINE static LossPoint<V> at(V output, V target, const LossSettings<V>&) {
    const V one = splat<V>(1), two = splat<V>(2), log_ratio = Math<V>::log(target) - output;
    const Growth<V> ratio(log_ratio);
    return {two * ((ratio.value - one) - log_ratio), two * (one - ratio.slope), two * ratio.slope};
  }
};

// For a power between 1 and 2: a Poisson number of gamma amounts, which may add up to 0.
struct Tweedie {
  FASTLIN_INLINE static LossTraits traits(double power) {
    return deviance_traits("tweedie", "tweedie_power", power);
  }
  template <class V>
  FASTLIN_INLINE static LossPoint<V> at(V output, V target, const LossSettings<V>& settings) {
    const V one = splat<V>(1), two = splat<V>(2);
    const V up = two - settings.parameter, down = settings.parameter - one;
    const Growth<V> rising(up * output), falling(-down * output);
    const V least = Math<V>::exp(up * Math<V>::log(target)) * (one / (up * down));
    return {two * (rising.value * (one / up) + target * falling.value * (one / down) - least),
            two * (rising.slope - target * falling.slope),
            two * (up * rising.slope + down * target * falling.slope)};
  }
};

template <class Softmax, class... Pointwise>
struct List {
  static constexpr int kCount = 1 + sizeof...(Pointwise);

  FASTLIN_INLINE static LossTraits traits(LossKind kind, double parameter) {
    LossTraits found = Softmax::traits(parameter);
    int index = 0;
    (void)((++index == int(kind) && (found = Pointwise::traits(parameter), true)) || ...);
    return found;
  }
  template <class V>
  FASTLIN_INLINE static LossPoint<V> at(LossKind kind, V output, V target,
                                        const LossSettings<V>& settings) {
    LossPoint<V> found{};
    int index = 0;
    (void)((++index == int(kind) && (found = Pointwise::at(output, target, settings), true)) ||
           ...);
    return found;
  }
};

using Losses = List<SoftmaxCrossEntropy, SigmoidCrossEntropy, SquaredError, AbsoluteError, Huber,
                    Quantile, Poisson, Gamma, Tweedie>;

}  // namespace losses

inline constexpr int kLossCount = losses::Losses::kCount;

FASTLIN_INLINE LossTraits Criterion::traits() const {
  return losses::Losses::traits(kind, parameter);
}

// A criterion's pointwise loss, ready for a loop. V is a scalar or, on the CPU, a vector.
template <class V>
class PointwiseLoss {
  using T = typename Math<V>::Scalar;

 public:
  FASTLIN_INLINE explicit PointwiseLoss(const Criterion& criterion)
      : kind_(criterion.kind),
        settings_{splat<V>(T(criterion.parameter)), splat<V>(T(criterion.smoothing))} {}

  FASTLIN_INLINE LossPoint<V> operator()(V output, V target) const {
    return losses::Losses::at(kind_, output, target, settings_);
  }

 private:
  LossKind kind_;
  LossSettings<V> settings_;
};

// One class's part of a softmax cross-entropy, where `centred` is its logit less the row's largest
// and `log_total` is log Σ exp(centred). A class with no target adds nothing, even at -inf.
template <class V>
FASTLIN_INLINE V cross_entropy_term(V target, V centred, V log_total) {
  return target == V{} ? V{} : target * (log_total - centred);
}

}  // namespace fastlin
