#include "solve/quasi_newton.hpp"

#include <algorithm>
#include <cmath>

#include "core/math.hpp"
#include "cpu/host.hpp"
#include "cpu/scratch.hpp"
#include "engine/randomness.hpp"
#include "solve/vectors.hpp"

namespace fastlin {
namespace {

// Multiplies q by the estimate's inverse, scaled to agree with the newest secant, and returns its
// product with `probe`.
template <class T>
double precondition(const Hessian<T>& hessian, const Secants<T>& secants, std::vector<T>& q,
                    const T* probe, const Ranks& ranks) {
  const Index n = std::ssize(q);
  const T* y = secants.empty() ? nullptr : secants.back().change.data();
  cpu::Scratch scratch;
  T* const solved = hessian.blocks && y ? scratch.take<T>(n) : nullptr;
  if (solved) std::copy_n(y, n, solved);
  T* const vectors[] = {q.data(), solved};
  if (hessian.blocks) hessian.solve(std::span(vectors, solved ? 2 : 1), ranks);

  const T* inverse = hessian.inverse_diagonal;
  const double y_solved =
      y ? cpu::device().blend(cpu::Blend<T>{
              .count = n, .added = solved ? solved : y, .weights = inverse, .probe = y})
        : 0;
  const T scale = T(y_solved > 0 ? secants.back().curvature / y_solved : 1);
  return cpu::device().blend({n, q.data(), nullptr, scale, q.data(), inverse, probe});
}

// The quadratic model on the parameters that may move: B = scale·H + Σ (a aᵀ - b bᵀ), where each
// secant (s, y) adds a = y / √(sᵀy) and, with the B before it, b = Bs / √(sᵀBs).
template <class T>
class ProximalModel {
 public:
  ProximalModel(const Hessian<T>& hessian, const Secants<T>& secants, std::vector<Index> free)
      : hessian_(hessian),
        free_(std::move(free)),
        size_(std::ssize(free_)),
        terms_(2 * std::ssize(secants)),
        vectors_(size_ * terms_),
        signs_(terms_),
        along_(terms_),
        diagonal_(size_),
        product_(hessian.blocks ? hessian.inputs * hessian.outputs : size_) {
    std::vector<double> bs(size_);
    if (!secants.empty()) fit_scale(secants.back(), bs);
    for (Index t = 0; const auto& [step, change, curvature] : secants) {
      const double sbs = multiply(step, bs);
      if (!(sbs > 0)) continue;
      for (Index f = 0; f < size_; ++f) {
        vectors_[f * terms_ + t] = change[free_[f]] / std::sqrt(curvature);
        vectors_[f * terms_ + t + 1] = bs[f] / std::sqrt(sbs);
      }
      signs_[t++] = 1;
      signs_[t++] = -1;
    }
    for (Index f = 0; f < size_; ++f) {
      const double estimated = scale_ * hessian_.diagonal_at(free_[f]);
      double sum = estimated;
      for (Index t = 0; t < terms_; ++t)
        sum += signs_[t] * vectors_[f * terms_ + t] * vectors_[f * terms_ + t];
      diagonal_[f] = max(sum, 1e-6 * estimated);
    }
  }

  double diagonal(Index f) const { return diagonal_[f]; }
  double cost_of_move() const {
    return 20.0 + 2 * terms_ + (hessian_.blocks ? hessian_.inputs / 4 : 0);
  }

  // Element f of B·d, where d is the sum of the moves so far.
  double slope(Index f) const {
    return scale_ * product_[place(f)] + dot(vectors_.data() + f * terms_, along_.data(), terms_);
  }

  void move(Index f, double distance) {
    for (Index t = 0; t < terms_; ++t) along_[t] += distance * signs_[t] * vectors_[f * terms_ + t];
    if (!hessian_.blocks) {
      product_[f] += T(distance) * hessian_.diagonal[free_[f]];
      return;
    }
    const Index n = hessian_.inputs, input = free_[f] / hessian_.outputs,
                output = free_[f] % hessian_.outputs;
    add_scaled(&product_[output * n], T(distance), hessian_.block(output) + input * n, n);
  }

 private:
  // Of Barzilai and Borwein's two scales the stiffer one overshoots less, but it needs H's inverse.
  void fit_scale(const Secant<T>& secant, std::vector<double>& work) {
    double scale = 0;
    if (hessian_.blocks) {
      scale = secant.curvature / multiply(secant.step, work);
    } else {
      for (const Index i : free_) {
        if (secant.step[i] == 0) continue;
        scale += secant.change[i] / hessian_.diagonal[i] * (secant.change[i] / secant.curvature);
      }
    }
    if (scale > 0 && std::isfinite(scale)) scale_ = scale;
  }

  // result = B·s, and returns sᵀBs. It leaves no move behind.
  double multiply(const std::vector<T>& s, std::vector<double>& result) {
    for (Index f = 0; f < size_; ++f) {
      if (s[free_[f]] != 0) move(f, s[free_[f]]);
    }
    double sum = 0;
    for (Index f = 0; f < size_; ++f) sum += s[free_[f]] * (result[f] = slope(f));
    std::ranges::fill(along_, 0);
    std::ranges::fill(product_, 0);
    return sum;
  }

  Index place(Index f) const {
    if (!hessian_.blocks) return f;
    return free_[f] % hessian_.outputs * hessian_.inputs + free_[f] / hessian_.outputs;
  }

  const Hessian<T>& hessian_;
  std::vector<Index> free_;
  Index size_, terms_;
  double scale_ = 1;
  std::vector<double> vectors_, signs_, along_, diagonal_;
  std::vector<T> product_;  // H·d
};

}  // namespace

template <class T>
double smooth_direction(const Hessian<T>& hessian, const Secants<T>& secants,
                        const std::vector<T>& gradient, std::vector<T>& direction,
                        const Ranks& ranks) {
  // direction = base + gain·added, and then its product with `next`.
  T* const d = direction.data();
  const auto update = [&](const T* base, double gain, const std::vector<T>& added,
                          const std::vector<T>& next) {
    return cpu::device().blend(
        {std::ssize(gradient), d, base, T(gain), added.data(), nullptr, next.data()});
  };
  const Index count = std::ssize(secants);
  const auto step = [&](Index i) -> auto& { return i >= 0 ? secants[i].step : gradient; };
  const auto change = [&](Index i) -> auto& { return i < count ? secants[i].change : gradient; };

  std::vector<double> shares(count);
  double product = update(nullptr, -1, gradient, step(count - 1));
  for (Index i = count - 1; i >= 0; --i) {
    shares[i] = product / secants[i].curvature;
    product = update(d, -shares[i], change(i), step(i - 1));
  }
  product = precondition(hessian, secants, direction, change(0).data(), ranks);
  for (Index i = 0; i < count; ++i) {
    product = update(d, shares[i] - product / secants[i].curvature, step(i), change(i + 1));
  }
  return product;
}

template <class T>
double proximal_direction(const Hessian<T>& hessian, const Secants<T>& secants,
                          const std::vector<T>& gradient, const std::vector<T>& x,
                          const std::vector<T>& l1, double budget, std::vector<T>& direction,
                          Poll poll) {
  // A weight that rests at zero stays there, unless a secant has moved it: the model needs those.
  std::vector<T>& restless = direction;
  const Index n = std::ssize(x);
  for (Index i = 0; i < n; ++i)
    restless[i] = std::abs(x[i]) + max(std::abs(gradient[i]) - l1[i], T{}) + (l1[i] == 0);
  for (const auto& secant : secants) {
    for (Index i = 0; i < n; ++i) restless[i] += std::abs(secant.step[i]);
  }
  std::vector<Index> free;
  std::vector<double> target;
  for (Index i = 0; i < n; ++i) {
    if (restless[i] != 0) free.push_back(i), target.push_back(x[i]);
  }
  ProximalModel<T> model(hessian, secants, free);

  // Sweeps go on until one gains next to nothing beside those before it. On correlated features, a
  // fixed order can need hundreds of times as many as a shuffled one (Sun and Ye, 2021).
  std::vector<Index> order(free.size());
  double gained = 0;
  for (Index sweep = 1; sweep <= 4 || budget > 0; ++sweep) {
    double gain = 0;
    Randomness{}.shuffle(order, sweep, 0);
    for (const Index f : order) {
      const double curvature = model.diagonal(f);
      const double unpenalized = target[f] - (gradient[free[f]] + model.slope(f)) / curvature;
      const double best = unpenalized - clamp_magnitude(unpenalized, l1[free[f]] / curvature);
      budget -= 20;
      if (best == target[f]) continue;
      model.move(f, best - target[f]);
      gain += curvature * (best - target[f]) * (best - target[f]);
      target[f] = best;
      budget -= model.cost_of_move();
    }
    gained += gain;
    if (!(gain * sweep > 1e-4 * gained)) break;
    poll();
  }

  double slope = 0;
  std::ranges::fill(direction, 0);
  for (Index f = 0; const Index i : free) {
    direction[i] = T(target[f++] - x[i]);
    slope += double{direction[i]} * gradient[i];
  }
  return slope;
}

#define FASTLIN_INSTANTIATE(T)                                                                    \
  template double smooth_direction(const Hessian<T>&, const Secants<T>&, const std::vector<T>&,   \
                                   std::vector<T>&, const Ranks&);                                \
  template double proximal_direction(const Hessian<T>&, const Secants<T>&, const std::vector<T>&, \
                                     const std::vector<T>&, const std::vector<T>&, double,        \
                                     std::vector<T>&, Poll);
FASTLIN_INSTANTIATE(float)
FASTLIN_INSTANTIATE(double)

}  // namespace fastlin
