// Shapes and values that reach the GPU kernels' rarer paths.
#include <bit>
#include <cmath>

#include "cpu/host.hpp"
#include "cuda/runtime.hpp"
#include "gpu_tests.hpp"
#include "reference.hpp"

namespace fastlin::test {
namespace {

Array constant(DType dtype, Index rows, Index cols, double value) {
  return Array(dtype, rows, cols).fill([&](Index, Index) { return value; });
}

Array row_of(const Array& array, Index row) {
  return table(1, array.cols, [&](Index, Index j) { return array(row, j); });
}

}  // namespace

// The widths call for each size of team, and the last for more than any can keep on chip.
void agrees_on_extreme_logits(Device& device) {
  const Index width = pick({3, 31, 1000, 5001, 20'000, 70'001, 240'000}), rows = 4;
  const Array logits = Array(any_real(), rows, width, any_rows()).randomize(-9, 9);
  const Array labels =
      Array(DType::int64, rows, 1).fill([&](Index i, Index) { return i ? width - i : -100; });
  for (Index j = 0; j < width; ++j) {
    logits.set(0, j, -INFINITY);
    if (j < width - 1) logits.set(1, j, j % 7 == 2 ? uniform() : -INFINITY);
  }
  logits.set(2, 0, 1e30);
  logits.set(2, width - 2, -1e30);

  const auto run = [&](Device& on) {
    const Array losses(logits.dtype, rows, 1), gradient(logits.dtype, rows, width, any_rows());
    on.loss({.outputs = logits,
             .targets = {labels},
             .rows = Selection::all(rows),
             .gradient = gradient,
             .result = losses,
             .reduction = Reduction::none});
    on.wait();
    return std::pair{losses, gradient};
  };
  const auto [losses, gradient] = run(device);
  const auto [cpu_losses, cpu_gradient] = run(cpu::device());
  for (Index i = 0; i < rows; ++i) {
    expect_close("a row's loss", row_of(losses, i), row_of(cpu_losses, i), i > 0, logits.dtype);
  }
  expect_close("gradient", gradient, cpu_gradient);
  expect_close("an ignored row's gradient", row_of(gradient, 0), zeros(1, width));
}

void marks_labels_out_of_range(Device& device) {
  const Index rows = pick({1, 31, 33}), width = pick({3, 8, 3000}), bad = below(rows);
  const Array logits = Array(any_float(), rows, width).randomize();
  const DType real = real_of(logits.dtype);
  const Array labels = constant(DType::int64, rows, 1, 2), loss = constant(real, 1, 1, 0);
  const Array class_weight = coin() ? constant(real, width, 1, 2) : Array();
  labels.set(bad, 0, pick<double>({-1, double(width), 0x1p40}));
  device.loss({.outputs = logits,
               .targets = {labels},
               .rows = Selection::all(rows),
               .gradient = logits,
               .result = loss,
               .reduction = Reduction::mean,
               .class_weight = class_weight.data,
               .label_smoothing = pick({0.0, 0.1})});
  device.wait();
  expect(std::isnan(loss(0)), "the loss is NaN");
  for (Index i = 0; i < logits.size(); ++i) {
    expect(std::isnan(logits(0, i)) == (i / width == bad), "only that row's gradient is NaN");
  }
}

// Positive terms, where rounding towards zero would add up.
void multiplies_large_tiles(Device& device) {
  const bool deep = below(3) == 0, tf32 = coin();
  // The largest tile is for products that have one for every third processor.
  const Index tall = 128 * ceil_div(cuda::Card::get(ordinal).processors, 6);
  const Index m = deep ? 5 : tall + 1 + below(130), n = deep ? 7 : 129 + below(20);
  const Index k = deep ? 6000 : 1 + below(70);
  const Array a = Array(DType::float32, m, k, any_layout()).randomize(0.5, 1);
  const Array b = Array(DType::float32, k, n, any_layout()).randomize(0.5, 1);
  const Array c(DType::float32, m, n), expected = product(a, b);
  device.matmul({.a = a, .b = b, .c = c, .precision = tf32 ? Precision::tf32 : Precision::full});
  device.wait();
  for (Index i = 0; i < c.size(); ++i) {
    expect(std::abs(c(0, i) / expected(0, i) - 1) < (tf32 ? 1e-3 : 1e-6),
           "the product is accurate");
  }
}

void multiplies_infinities(Device& device) {
  const Array a = constant(DType::float32, awkward(70), awkward(200), 1);
  const Array b = constant(DType::float32, a.cols, awkward(70), 1), c(a.dtype, a.rows, b.cols);
  const Index row = below(a.rows);
  const bool tf32 = coin();
  const float huge =
      pick({INFINITY, -INFINITY, tf32 ? INFINITY : std::numeric_limits<float>::max()});
  a.set(row, below(a.cols), huge);
  // The NaN that a GPU makes has every bit but the sign set, and rounding must not carry out of it.
  const Index nan_row = below(2 * a.rows);
  if (nan_row < a.rows) *a.at<float>(nan_row, below(a.cols)) = std::bit_cast<float>(0x7fffffff);
  device.matmul({.a = a, .b = b, .c = c, .precision = tf32 ? Precision::tf32 : Precision::full});
  device.wait();
  for (Index i = 0; i < c.size(); ++i) {
    expect(i / c.cols == nan_row ? std::isnan(c(0, i))
                                 : c(0, i) == (i / c.cols == row ? huge : a.cols),
           "the sums are those of plain arithmetic");
  }
}

// More of one type than a launch can take, some empty.
void updates_many_tensors(Device& device) {
  std::vector<Array> parameters, gradients;
  std::vector<UpdateBlock> blocks;
  for (Index i = 0; i < 100; ++i) {
    const DType dtype = below(4) ? DType::float32 : any_float();
    parameters.push_back(constant(dtype, 1, awkward(1500) - 1, 1));
    gradients.push_back(constant(dtype, 1, parameters[i].cols, i));
    blocks.push_back({parameters[i], gradients[i]});
  }
  device.update({.rule = {.tuning = {.lr = 0.5}}, .blocks = blocks.data(), .block_count = 100});
  device.wait();
  for (Index i = 0; i < 100; ++i) {
    expect_close("parameters", parameters[i],
                 constant(DType::float64, 1, parameters[i].cols, 1 - 0.5 * i));
  }
}

// The fixed-point sums must not let one column or output cost another its digits.
void scatters_columns_of_any_scale(Device& device) {
  const DType real = any_real();
  const Index rows = 60, cols = 9, width = 3;
  const Inputs x(real, rows, cols, true);
  const auto unit = [](Index i) { return std::ldexp(1.0, int(i % 3 - 1) * 50); };
  const Array deltas = Array(real, rows, width).randomize(), gradient(real, cols, width);
  const Array expected = product(transposed(x.dense), deltas);
  x.values.fill([&](Index i, Index) { return x.values(i) * unit(x.columns(i)); });
  deltas.fill([&](Index i, Index k) { return deltas(i, k) * unit(k); });
  device.sparse_backward({x.features.sparse, Selection::all(rows), {}, gradient, deltas});
  device.wait();
  gradient.fill([&](Index j, Index k) { return gradient(j, k) / unit(j) / unit(k); });
  expect_close("gradient", gradient, expected);
}

}  // namespace fastlin::test
