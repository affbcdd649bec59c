// A quadratic model that holds the whole Hessian, for up to a few thousand parameters. Once that is
// built, a step costs nothing that grows with the rows.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/dispatch.hpp"
#include "solve/active_set.hpp"
#include "solve/design.hpp"
#include "solve/prices.hpp"
#include "solve/quadratic_model.hpp"

namespace fastlin {
namespace {

// One Gram matrix for each pair of outputs that the loss ties together.
double build_price(const Objective& objective, const Prices& prices) {
  const double width = objective.outputs(), size = objective.inputs() * width;
  const double pairs = objective.couples_outputs()  ? width * (width + 1) / 2
                       : objective.loss().quadratic ? 1
                                                    : width;
  return pairs * prices.rows * prices.gram_row + size * size * (size / 3 + 100);
}

template <class T>
class ExplicitHessian final : public QuadraticModel<T> {
  using Prediction = typename QuadraticModel<T>::Prediction;

 public:
  explicit ExplicitHessian(const Evaluator<T>& evaluator)
      : evaluator_(evaluator),
        objective_(evaluator.objective()),
        size_(evaluator.size()),
        hessian_(DType::float64, size_, size_),
        active_set_(hessian_),
        diagonal_(size_),
        damping_(size_) {
    const Prices prices(objective_);
    price_ = build_price(objective_, prices) / prices.iteration;
  }

  double price() const override { return price_; }

  void build(const RowCurvatures<T>& rows, Poll poll) override {
    // A quadratic loss is never evaluated again, so its Hessian has to be exact.
    const DType real = objective_.loss().quadratic ? DType::float64 : kDType<T>;
    with_float(real, [&]<class S>() { add_up<S>(rows, poll); });
    ridge_.clear();
  }

  void minimize(const Point<T>& point, double, std::vector<T>& direction, Poll poll) override {
    if (ridge_ != evaluator_.l2()) {
      ridge_ = evaluator_.l2();
      for (Index i = 0; i < size_; ++i)
        *hessian_.at<double>(i, i) = diagonal_[i] + damping_[i] + ridge_[i];
      active_set_.forget();
    }
    // Ranks with different threads or CPUs would round differently, so only the first one solves.
    std::vector<double> x(size_), &gradient = prediction_.gradient;
    gradient.assign(size_, 0);
    if (objective_.ranks.rank == 0) {
      std::vector<double> l1(evaluator_.l1().begin(), evaluator_.l1().end());
      l1.resize(size_);
      x.assign(point.x.begin(), point.x.end());
      gradient.assign(point.gradient.begin(), point.gradient.end());
      active_set_.minimize(l1, x, gradient, poll);
    }
    objective_.ranks.sum(x);
    objective_.ranks.sum(gradient);
    prediction_.left = 0;
    for (Index i = 0; i < size_; ++i) {
      const double step = x[i] - point.x[i];
      direction[i] = T(step);
      gradient[i] -= damping_[i] * step;
      prediction_.left += damping_[i] * step * step;
    }
  }

  const Prediction* prediction() const override { return &prediction_; }

 private:
  template <class S>
  void add_up(const RowCurvatures<T>& rows, Poll poll) {
    const Index inputs = objective_.inputs(), width = objective_.outputs();
    const Selection all = objective_.data.rows();
    const bool coupled = objective_.couples_outputs();
    const auto design =
        Design::of(objective_.data, {kDType<S>, evaluator_.units(), objective_.settings.bias});
    const HostMatrix gram(kDType<S>, inputs, inputs);
    std::vector<S> weights(all.count);
    if (width > 1) cpu::device().zero(hessian_.data, hessian_.size() * sizeof(double));

    for (Index k = 0; k < width; ++k) {
      for (Index l = k; l < (coupled ? width : k + 1); ++l) {
        if (k == 0 || !objective_.loss().quadratic) {
          for (Index i = 0; i < all.count; ++i) {
            const T* own = rows.own.empty() ? nullptr : &rows.own[i * width];
            weights[i] = rows.weights[i] * (own ? own[k] * ((k == l) - coupled * own[l]) : 1);
          }
          // Equal weights are cheaper to apply afterwards.
          const bool equal =
              std::ranges::adjacent_find(weights, std::not_equal_to{}) == weights.end();
          const Matrix each =
              equal ? Matrix{} : Matrix::packed(weights.data(), kDType<S>, all.count);
          design->gram({all, each}, gram, nullptr, poll);
          for (Index i = 0; equal && all.count > 0 && i < gram.size(); ++i)
            gram.at<S>()[i] *= weights[0];
          objective_.ranks.sum(gram);
        }
        const Matrix block{
            hessian_.at<double>(k, l), DType::float64, inputs, inputs, width * size_, width};
        cpu::device().convert({gram, block});
        if (l > k)
          cpu::device().convert(
              {gram,
               {hessian_.at<double>(l, k), DType::float64, inputs, inputs, width * size_, width}});
      }
    }

    // Damping makes dependent columns independent. It is above the rounding in the sums.
    const double share = max(8 * std::numeric_limits<S>::epsilon() * std::sqrt(inputs), 1e-12);
    double mean = 1e-12 * objective_.mass();
    for (Index i = 0; i < size_; ++i) mean += (diagonal_[i] = *hessian_.at<double>(i, i)) / size_;
    for (Index i = 0; i < size_; ++i) damping_[i] = share * max(diagonal_[i], 1e-3 * mean);
  }

  const Evaluator<T>& evaluator_;
  const Objective& objective_;
  Index size_;
  double price_;
  HostMatrix hessian_;
  ActiveSet active_set_;
  std::vector<double> diagonal_, damping_;  // the loss's own, and what is added to that
  std::vector<T> ridge_;                    // the L2 penalty that is on the diagonal too
  Prediction prediction_;
};

}  // namespace

bool suits_explicit_hessian(const Objective& objective, Index fits) {
  constexpr Index kMostParameters = 4096;  // 256 MB, with the factor
  // About a tenth of a second. The other methods need tens of passes for each fit, or hundreds.
  constexpr double kAlwaysAffordable = 1e10, kPassesForEachFit = 10;
  if (objective.inputs() * objective.outputs() > kMostParameters) return false;
  const Prices prices(objective);
  const double price = build_price(objective, prices);
  // On many rows L-BFGS needs few passes, and estimates its Hessian from a sample of them.
  const bool tall = prices.rows > 8.0 * objective.inputs() * objective.outputs();
  if (fits == 1 && tall && !suits_coordinate_descent(objective))
    return price <= max(kAlwaysAffordable / 20, objective.loss().quadratic * 5 * prices.iteration);
  // On sparse rows the alternative is coordinate descent, whose sweeps are cheap. With several
  // outputs the Hessian is mostly zeros, or has to be built many times.
  const bool has_rival = suits_coordinate_descent(objective) || objective.outputs() > 1;
  const double least = kAlwaysAffordable / (has_rival ? 50 : 1);
  return price <= max(least, kPassesForEachFit * fits * prices.iteration);
}

template <class T>
std::unique_ptr<QuadraticModel<T>> explicit_hessian(const Evaluator<T>& evaluator) {
  return std::make_unique<ExplicitHessian<T>>(evaluator);
}

template std::unique_ptr<QuadraticModel<float>> explicit_hessian(const Evaluator<float>&);
template std::unique_ptr<QuadraticModel<double>> explicit_hessian(const Evaluator<double>&);

}  // namespace fastlin
