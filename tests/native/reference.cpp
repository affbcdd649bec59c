#include "reference.hpp"

#include <algorithm>
#include <cmath>

#include "core/random.hpp"

namespace fastlin::test {

double activated(Activation activation, double x) {
  if (activation == Activation::relu) return std::max(x, 0.0);
  if (activation == Activation::tanh) return std::tanh(x);
  return activation == Activation::sigmoid ? 1 / (1 + std::exp(-x)) : x;
}

double slope_at_output(Activation activation, double y) {
  if (activation == Activation::relu) return y > 0;
  if (activation == Activation::tanh) return 1 - y * y;
  return activation == Activation::sigmoid ? y * (1 - y) : 1;
}

Array product(const Array& a, const Array& b) {
  const Array left = copy(a), right = transposed(b);
  return table(a.rows, b.cols, [&](Index i, Index j) {
    const double *x = left.at<double>(i), *y = right.at<double>(j);
    double sum = 0;
    for (Index k = 0; k < a.cols; ++k) sum += x[k] * y[k];
    return sum;
  });
}

Array transposed(const Array& a) {
  return table(a.cols, a.rows, [&](Index i, Index j) { return a(j, i); });
}

Array log_softmax(const Array& x, Index groups) {
  const Index width = x.cols / groups;
  const Array log_totals = table(x.rows, groups, [&](Index i, Index group) {
    double top = -INFINITY, total = 0;
    for (Index j = 0; j < width; ++j) top = std::max(top, x(i, group * width + j));
    for (Index j = 0; j < width; ++j) total += std::exp(x(i, group * width + j) - top);
    return top + std::log(total);
  });
  return table(x.rows, x.cols,
               [&](Index i, Index j) { return x(i, j) - log_totals(i, j / width); });
}

Array dropout_factors(const Dropout& op, Index rows, Index cols) {
  return table(rows, cols, [&](Index i, Index j) {
    const std::uint64_t key = random_bits(op.step->dropout_key + op.layer, op.first_row + i);
    return dropout_bits<std::uint32_t>(key, op.first_unit + j) < dropout_threshold(op.rate)
               ? 0
               : 1 / (1 - op.rate);
  });
}

Supervision::Supervision(DType dtype, Index rows, Index width, Index members) : width(width) {
  using enum LossKind;
  const LossKind pointwise = pick({sigmoid_cross_entropy, squared_error, absolute_error, huber});
  criterion = {width > 1 && coin() ? softmax_cross_entropy : pointwise, uniform(0.2, 1), members};
  if (coin()) {
    labels = Array(pick({DType::int32, DType::int64}), rows, 1);
    labels.fill([&](Index, Index) { return below(max<Index>(width, 2)); });
  } else {
    values = Array(dtype, rows, width).randomize(0, 1);
    if (criterion.kind == softmax_cross_entropy) {
      const Array logs = log_softmax(values);
      values.fill([&](Index i, Index j) { return std::exp(logs(i, j)); });
    }
  }
  if (coin()) {
    weights = Array(real_of(dtype), rows, 1);
    weights.fill([](Index i, Index) { return i % 5 == 4 ? 0 : uniform(0.5, 2); });
  }
  targets = {labels, values, weights};
}

double Supervision::target(Index row, Index output) const {
  if (values) return values(row, output % width);
  return width == 1 ? labels(row) : labels(row) == output % width;
}

Supervision::Score Supervision::score(const Array& outputs, Selection rows) const {
  const bool softmax = criterion.kind == LossKind::softmax_cross_entropy;
  const Array logs = softmax ? log_softmax(outputs, criterion.members) : Array();
  Score score{zeros(1, softmax ? criterion.members : outputs.cols), {}, false};
  score.gradient = table(outputs.rows, outputs.cols, [&](Index i, Index j) {
    const double z = outputs(i, j), t = target(rows[i], j), error = z - t;
    const double delta = criterion.parameter;
    double loss = error * error, slope = 2 * error;
    if (softmax) {
      loss = -t * logs(i, j), slope = std::exp(logs(i, j)) - t;
    } else if (criterion.kind == LossKind::sigmoid_cross_entropy) {
      loss = std::log1p(std::exp(z)) - t * z, slope = activated(Activation::sigmoid, z) - t;
    } else if (criterion.kind == LossKind::absolute_error) {
      loss = std::abs(error), slope = (error > 0) - (error < 0);
      score.near_kink |= error != 0 && std::abs(error) < 1e-5;
    } else if (criterion.kind == LossKind::huber) {
      loss = std::abs(error) <= delta ? error * error / 2 : delta * (std::abs(error) - delta / 2);
      slope = std::clamp(error, -delta, delta);
    }
    const double weight = weights ? weights(rows[i]) : 1;
    *score.sums.at<double>(0, softmax ? j / width : j) += weight * loss;
    return weight * slope;
  });
  return score;
}

Rule::Rule(DType real, Index width, Index members) {
  rule.method = members == 1 && below(3) == 0 ? Method::adam : Method::sgd;
  const bool adam = rule.method == Method::adam;
  const double momentum = !adam && coin(), l2 = coin(), l1 = below(3) == 0;
  const auto tuning = [&] {
    return Tuning<double>{uniform(0.01, 0.03), momentum * uniform(0.5, 0.9), l2 * uniform(0.1, 1),
                          l1 * uniform(0.01, 0.1)};
  };
  rule.tuning = tuning();
  rule.nesterov = momentum && coin();
  rule.weight_decay = adam && coin() ? 0.1 : 0;
  rule.eps = 0.1;  // or Adam would blow the rounding of a gradient near zero up to a whole step
  if (members == 1) return;
  column_tuning = Array(real, 4, width * members);
  for (Index member = 0; member < members; ++member) {
    const Tuning<double> own = member ? tuning() : rule.tuning;
    const double settings[] = {own.lr, own.momentum, own.l2, own.l1};
    for (Index i = 0; i < 4 * width; ++i) {
      column_tuning.set(i % 4, member * width + i / 4, settings[i % 4]);
    }
  }
}

Index Rule::state_arrays() const {
  return rule.method == Method::adam ? 2 : rule.tuning.momentum > 0;
}

void Rule::step(const StepState& state, Index col, bool penalized, double gradient, double& weight,
                double& first, double& second) const {
  auto [lr, momentum, l2, l1] = rule.tuning;
  if (const Array& t = column_tuning)
    lr = t(0, col), momentum = t(1, col), l2 = t(2, col), l1 = t(3, col);
  lr *= state.rate;
  if (penalized) gradient += l2 * weight;
  double threshold = penalized ? lr * l1 : 0;
  if (rule.method == Method::adam) {
    first = rule.beta1 * first + (1 - rule.beta1) * gradient;
    second = rule.beta2 * second + (1 - rule.beta2) * gradient * gradient;
    const double divisor = std::sqrt(second) * state.correction2 + rule.eps;
    weight -= lr * (rule.weight_decay * weight + first * state.correction1 / divisor);
    threshold /= divisor;
  } else {
    first = momentum * first + gradient;
    weight -= lr * (rule.nesterov ? gradient + momentum * first : first);
    threshold /= 1 - momentum;
  }
  weight = std::copysign(std::max(std::abs(weight) - threshold, 0.0), weight);
}

}  // namespace fastlin::test
