// Plain SGD on a linear model, at a cost for each step in proportion to the batch's entries.
//
// A row is s - u, with s sparse and u the standardizer's offset. For each output, a step is
//     w ← (1 - lr·l2) w - lr Σ δ s + lr (Σ δ) u,
// whose first and last terms touch every weight. So the weights are held as w = a·v + c·u, with v
// in the parameters' place: those two terms then change only the numbers a and c. The product u·w,
// which every row's output needs, is kept up to date in the same way.
#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/row_factors.hpp"
#include "cpu/kernels/sparse.hpp"
#include "cpu/threads.hpp"

namespace fastlin::cpu::FASTLIN_ISA {
namespace {

// A row of Optimizer::column_tuning.
enum Setting { kLr, kMomentum, kL2, kL1 };

template <class T>
double setting_of(const Optimizer& optimizer, Setting setting, Index output) {
  if (optimizer.column_tuning) return *optimizer.column_tuning.at<T>(setting, output);
  const auto& [lr, momentum, l2, l1] = optimizer.rule.tuning;
  const double settings[] = {lr, momentum, l2, l1};
  return settings[setting];
}

template <class T>
class LazyDescent {
 public:
  explicit LazyDescent(const Pass& pass)
      : pass_(pass),
        inputs_(pass.model.inputs()),
        width_(pass.model.outputs()),
        parameters_(pass.model.block(pass.model.parameters, 0)),
        v_(parameters_.row_range({0, inputs_})),
        x_(pass.examples.features.sparse, kDType<T>, pass.model.standardizer, scratch_),
        u_(x_.offset()),
        outputs_(scratch_.take<Output>(width_)) {
    const T* minus_u_dot_w = Sparse<T>::common_outputs(u_, inputs_, v_, scratch_);
    for (Index k = 0; k < width_; ++k) {
      outputs_[k] = {.lr = setting_of<T>(pass.optimizer, kLr, k),
                     .l2 = setting_of<T>(pass.optimizer, kL2, k),
                     .u_dot_w = -minus_u_dot_w[k]};
    }
    for (Index j = 0; u_ && j < inputs_; ++j) u_dot_u_ += double{u_[j]} * u_[j];
  }

  void run() {
    const Selection rows = pass_.examples.rows;
    const Index most = min(pass_.batch_size, rows.count);
    const Matrix deltas = Matrix::packed(scratch_.take<T>(most * width_), kDType<T>, most, width_);
    T* s_dot_u = scratch_.zeros<T>(most);
    for (Index step = 0; step < pass_.step_count(); ++step) {
      const Selection batch = rows.window(step * pass_.batch_size, pass_.batch_size);
      const Matrix values = deltas.row_range({0, batch.count});
      Scratch staged;
      const SparseTile<T> tile = Sparse<T>::stage(x_, batch, staged);
      predict(tile, s_dot_u, values);
      loss({.criterion = pass_.model.criterion,
            .outputs = values,
            .targets = pass_.examples.targets,
            .rows = batch,
            .gradient = values,
            .gradient_scale = pass_.loss_scale / batch.count,
            .sums = pass_.loss_sums + step * pass_.model.terms()});
      descend(tile, s_dot_u, values, pass_.steps[step].rate);
    }
    settle();
  }

 private:
  struct Output {
    double lr, l2;
    double a = 1, c = 0, u_dot_w;
  };

  void predict(const SparseTile<T>& tile, T* s_dot_u, const Matrix values) const {
    Sparse<T>::multiply(tile, v_, nullptr, values);
    if (u_) {
      Sparse<T>::multiply(tile, Matrix::packed(u_, kDType<T>, inputs_), nullptr,
                          Matrix::packed(s_dot_u, kDType<T>, tile.rows));
    }
    for (Index k = 0; k < width_; ++k) {
      const Output& output = outputs_[k];
      const double intercept = pass_.model.bias ? *parameters_.at<T>(inputs_, k) : 0;
      const T a = T(output.a), c = T(output.c), common = T(intercept - output.u_dot_w);
      for (Index i = 0; i < tile.rows; ++i) {
        *values.at<T>(i, k) = a * *values.at<T>(i, k) + (c * s_dot_u[i] + common);
      }
    }
  }

  void descend(const SparseTile<T>& tile, const T* s_dot_u, const Matrix deltas, double rate) {
    bool out_of_range = false;
    for (Index k = 0; k < width_; ++k) {
      Output& output = outputs_[k];
      const double decay = 1 - rate * output.lr * output.l2;
      output.a *= decay;
      output.c *= decay;
      output.u_dot_w *= decay;
      out_of_range |= output.a * output.a < 1e-8 || output.a * output.a > 1e8;
    }
    if (out_of_range) settle();

    for (Index k = 0; k < width_; ++k) {
      Output& output = outputs_[k];
      const double lr = rate * output.lr;
      const T factor = T(-lr / output.a);
      double total = 0, along_u = 0;
      for (Index i = 0; i < tile.rows; ++i) {
        T& delta = *deltas.at<T>(i, k);
        total += delta;
        along_u += double{delta} * s_dot_u[i];
        delta *= factor;
      }
      output.c += lr * total;
      output.u_dot_w += lr * (total * u_dot_u_ - along_u);
      if (pass_.model.bias) *parameters_.at<T>(inputs_, k) -= T(lr * total);
    }
    Sparse<T>::scatter(tile, deltas, v_, {0, inputs_});
  }

  // Makes v the weights themselves.
  void settle() {
    // The factors repeat along the packed weights; kWidth rows of them are whole vectors.
    const Index period = width_ * kWidth<T>;
    Scratch scratch;
    T *a = scratch.take<T>(period), *c = scratch.take<T>(width_);
    bool scaled = false;
    for (Index k = 0; k < width_; ++k) {
      for (Index i = k; i < period; i += width_) a[i] = T(outputs_[k].a);
      c[k] = T(outputs_[k].c);
      scaled |= outputs_[k].a != 1;
      outputs_[k].a = 1;
      outputs_[k].c = 0;
    }
    T* v = v_.at<T>();
    for (Index i = 0, at = 0; scaled && i < v_.size(); i += kWidth<T>) {
      const Index lanes = min<Index>(v_.size() - i, kWidth<T>);
      store_first(v + i, load_first(v + i, lanes) * load(a + at), lanes);
      at = at + kWidth<T> == period ? 0 : at + kWidth<T>;
    }
    if (u_) add_multiples(u_, c, v_);
  }

  const Pass& pass_;
  Index inputs_, width_;
  Matrix parameters_, v_;
  Scratch scratch_;
  SparseRows<T> x_;
  const T* u_;
  double u_dot_u_ = 0;
  Output* outputs_;
};

}  // namespace

template <class T>
bool sparse_descent(const Pass& pass) {
  const Optimizer& optimizer = pass.optimizer;
  if (optimizer.rule.method != Method::sgd || optimizer.first) return false;
  for (Index k = 0; k < pass.model.outputs(); ++k) {
    if (setting_of<T>(optimizer, kL1, k) != 0) return false;
  }
  // A large batch with more entries than there are columns loses little to a dense update, and the
  // general path shares it among threads.
  const SparseMatrix& x = pass.examples.features.sparse;
  const Index batch = min(pass.batch_size, pass.examples.rows.count);
  if (batch > 2048 && static_cast<double>(x.nonzeros) / x.rows * batch > x.cols) return false;

  run_team(1, [&](const Worker&) { LazyDescent<T>(pass).run(); });
  return true;
}

template bool sparse_descent<float>(const Pass&);
template bool sparse_descent<double>(const Pass&);

}  // namespace fastlin::cpu::FASTLIN_ISA
