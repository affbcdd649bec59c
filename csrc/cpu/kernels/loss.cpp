#include "core/dispatch.hpp"
#include "cpu/kernels/columns.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/loss_parts.hpp"
#include "cpu/kernels/spans.hpp"
#include "cpu/scratch.hpp"
#include "cpu/threads.hpp"

namespace fastlin::cpu::FASTLIN_ISA {
namespace {

double mean_divisor(const Loss& op) {
  if (op.criterion.kind != LossKind::softmax_cross_entropy) return double(op.outputs.size());
  const Matrix labels = op.targets.labels;
  if (!labels) return double(op.targets.values.rows);
  if (!op.class_weight) {
    return with_index(labels.dtype, [&]<class I>() {
      Index counted = 0;
      for (Index i = 0; i < labels.rows; ++i) counted += *labels.at<I>(i) != op.ignore_index;
      return double(counted);
    });
  }
  return with_float(op.outputs.dtype, [&]<class T>() {
    double total = 0;
    for (Index i = 0; i < labels.rows; ++i) {
      const Index label = label_at(labels, i);
      if (label == op.ignore_index) continue;
      // A label out of range counts as 1, so that a divisor of 0 cannot hide its NaN.
      total += is_class(label, op.outputs.cols) ? static_cast<const T*>(op.class_weight)[label] : 1;
    }
    return total;
  });
}

template <class T>
void pointwise_elements(const Loss& op, Range elements, T scale, double& total) {
  using V = Vec<T>;
  Matrix outputs = op.outputs, targets = op.targets.values;
  Matrix gradient = op.gradient, losses = stores_each_loss(op) ? op.result : Matrix{};
  if (outputs.is_packed() && targets.is_packed() && gradient.is_packed() && losses.is_packed()) {
    outputs = flattened(outputs), targets = flattened(targets);
    gradient = flattened(gradient), losses = flattened(losses);
  }
  const PointwiseLoss<V> loss_at(op.criterion);
  alignas(kCacheLine) T buffers[2][kChunk<T>];
  for_pieces<T>(outputs.cols, elements, [&](Index row, Range cols) {
    const T* output = Span<T>(outputs, row, cols, buffers[0]).fetch();
    const T* target = Span<T>(targets, row, cols, buffers[1]).fetch();
    const Span<T> slopes(gradient, row, cols, buffers[0]);
    T* const each = Span<T>(losses, row, cols, nullptr).data();
    V sum{};
    for_vectors<T>({0, cols.size()}, [&](auto slot) FASTLIN_LAMBDA {
      const auto [loss, slope, _] = loss_at(slot.read(output), slot.read(target));
      sum += slot.trim(loss);
      if (each) slot.write(each, loss);
      if (slopes.data()) slot.write(slopes.data(), slope * scale);
    });
    slopes.commit();
    total += reduce_sum(sum);
  });
}

template <class T>
void pointwise_rows(const Loss& op, Range rows, T scale, double* sums) {
  using V = Vec<T>;
  const PointwiseLoss<V> loss_at(op.criterion);
  const Index cols = op.outputs.cols, width = cols / op.criterion.members;
  const Targets& targets = op.targets;
  Scratch scratch;
  T *one_hot = scratch.zeros<T>(width), *recent = scratch.zeros<T>(cols);
  constexpr Index kRowsInOneSum = 64;
  for_chunks(rows, kRowsInOneSum, [&](Range band) {
    for (Index row = band.begin; row < band.end; ++row) {
      const Index source = op.rows[row],
                  label = targets.labels ? label_at(targets.labels, source) : 0;
      const T* target = targets.labels ? one_hot : targets.values.at<T>(source);
      const T weight = targets.weights ? *targets.weights.at<T>(source) : 1;
      one_hot[label] = 1;
      for (Index first = 0; first < cols; first += width) {
        const T* output = op.outputs.at<T>(row) + first;
        T* const slopes = op.gradient ? op.gradient.at<T>(row) + first : nullptr;
        for_vectors<T>({0, width}, [&](auto slot) FASTLIN_LAMBDA {
          const auto [loss, slope, _] = loss_at(slot.read(output), slot.read(target));
          slot.write(recent + first,
                     slot.read(recent + first) + weighted_loss(loss, slope, broadcast(weight)));
          if (slopes) slot.write(slopes, slope * (weight * scale));
        });
      }
      one_hot[label] = 0;
    }
    for (Index c = 0; c < cols; ++c) sums[c] += recent[c], recent[c] = 0;
  });
}

// Adds each term's weighted losses to `sums`, in an order that only the thread count affects.
void add_losses(const Loss& op, double scale, Index terms, double* sums) {
  const bool is_softmax = op.criterion.kind == LossKind::softmax_cross_entropy;
  auto* part = loss_by_columns;
  Index total = op.outputs.rows, grain = kWidth<float>;
  if (is_softmax && op.outputs.cols > kWidestTransposed * op.criterion.members) {
    part = loss_by_rows, grain = 1;
  } else if (!is_softmax && op.result) {
    part = loss_by_elements, total = op.outputs.size(), grain = kCacheLine;
  } else if (!is_softmax && op.outputs.cols >= 2 * kWidth<float> * op.criterion.members) {
    part = pointwise_loss_by_rows, grain = 1;
  }
  const bool is_cheap = op.criterion.traits().link == Link::identity;
  const double cycles = (is_cheap ? 0.6 : 2.0) * static_cast<double>(op.outputs.size());
  const int threads = static_cast<int>(min<Index>(threads_for(cycles), ceil_div(total, grain)));
  if (threads == 1) return run_team(1, [&](const Worker&) { part(op, {0, total}, scale, sums); });

  Scratch scratch;
  const Index stride = round_up(terms, kCacheLine / sizeof(double));
  double* partials = scratch.zeros<double>(threads * stride);
  run_team(threads, [&](const Worker& worker) {
    part(op, worker.share(total, grain), scale, partials + worker.index * stride);
  });
  for (int worker = 0; worker < threads; ++worker) {
    for (Index term = 0; term < terms; ++term) sums[term] += partials[worker * stride + term];
  }
}

}  // namespace

void loss_by_elements(const Loss& op, Range elements, double scale, double* sums) {
  with_float(op.outputs.dtype,
             [&]<class T>() { pointwise_elements<T>(op, elements, T(scale), *sums); });
}

void pointwise_loss_by_rows(const Loss& op, Range rows, double scale, double* sums) {
  with_float(op.outputs.dtype, [&]<class T>() { pointwise_rows<T>(op, rows, T(scale), sums); });
}

void add_offsets(const Loss& op, const Matrix& outputs) {
  const Matrix offsets = op.targets.offsets;
  if (!offsets) return;
  const Selection rows = op.rows;
  with_float(outputs.dtype, [&]<class T>() {
    for (Index col = 0; col < outputs.cols; ++col) {
      const Matrix own = offsets.col_range({col % offsets.cols, offsets.cols});
      for_rows(rows, [=](Index i, Index row)
                         FASTLIN_LAMBDA { *outputs.at<T>(i, col) += *own.at<T>(row); });
    }
  });
}

void loss(const Loss& op) {
  add_offsets(op, op.outputs);
  const bool is_empty = op.outputs.size() == 0;
  if (!op.result) {
    if (is_empty) return;
    const Index terms = op.criterion.terms(op.outputs.cols);
    Scratch scratch;
    return add_losses(op, op.gradient_scale, terms,
                      op.sums ? op.sums : scratch.zeros<double>(terms));
  }
  const double divisor = op.reduction == Reduction::mean ? mean_divisor(op) : 1;
  const double factor = divisor == 0 ? 0 : 1 / divisor;
  double total = 0;
  if (!is_empty) add_losses(op, op.gradient_scale * factor, 1, &total);
  if (op.reduction == Reduction::none) return;
  with_float(op.result.dtype, [&]<class T>() { *op.result.at<T>() = T(total * factor); });
}

}  // namespace fastlin::cpu::FASTLIN_ISA
