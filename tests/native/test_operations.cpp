#include <cmath>

#include "cpu/host.hpp"
#include "reference.hpp"
#include "tests.hpp"

namespace fastlin::test {

void gathers(Device& device) {
  const DType real = any_real();
  const Index available = awkward(200), cols = awkward(300);
  const Inputs inputs(real, available, cols, false);
  const Rows rows(available, awkward(available));
  const Array to(real, rows.count, cols, any_rows());
  device.gather({inputs.dense, rows.selection(), inputs.standardizer, to});
  device.wait();
  expect_close("rows", to, inputs.standardized(rows), 1);
}

void converts(Device& device) {
  const Index rows = awkward(100), cols = awkward(300);
  const Array from = Array(any_float(), rows, cols, any_layout()).randomize();
  const Array to = Array(any_float(), rows, cols, any_layout()).randomize();
  const bool accumulate = coin();
  const Array expected =
      table(rows, cols, [&](Index i, Index j) { return from(i, j) + accumulate * to(i, j); });
  device.convert({from, to, accumulate});
  device.wait();
  expect_close("converted", to, expected, 1, real_of(from.dtype));
}

void multiplies(Device& device) {
  // One side may be long enough to cross the kernels' cache blocks.
  Index sides[] = {awkward(100), awkward(100), awkward(100)};
  if (coin()) sides[below(3)] = 200 + below(1000);
  const bool mostly_zeros = below(6) == 0;
  for (Index& side : sides) side += mostly_zeros ? 60 : 0;  // or skipping them would not pay
  const auto [m, k, n] = sides;
  const DType real = any_real();
  const Array a = Array(real, m, k, any_layout()).randomize();
  const Array b = Array(real, k, n, any_layout()).randomize(-1 / std::sqrt(k), 1 / std::sqrt(k));
  const Array c(real, m, n, any_rows());
  const bool accumulate = below(3) == 0, backward = !accumulate && below(3) == 0;
  const Array bias = !backward && coin() ? Array(real, 1, n).randomize() : Array();
  const Array saved = backward ? Array(real, m, n, any_rows()).randomize() : Array();
  Matmul op{.a = a,
            .b = b,
            .c = c,
            .accumulate = accumulate,
            .bias = bias.data,
            .activation = any_activation(),
            .saved = saved,
            .saved_scale = backward ? pick({1.0, 0.8}) : 1,
            .skips_zeros = mostly_zeros};
  if (mostly_zeros) a.fill([&](Index i, Index j) { return below(8) ? 0 : a(i, j); });
  if (accumulate) c.randomize();

  Array ab = product(a, b);
  cpu::force_bf16(device.is_host() && real == DType::float32 && below(3) == 0);
  const auto rounded = [](const Array& x) {
    return Array(DType::bfloat16, x.rows, x.cols, any_layout()).fill(x);
  };
  const Array rounded_a = rounded(a), rounded_b = rounded(b);
  if (cpu::is_bf16_forced() && cpu::multiplies_bf16()) {
    op.precision = Precision::bf16;
    if (coin()) op.a = rounded_a, op.b = rounded_b;
    ab = product(rounded_a, rounded_b);
  }
  const Array expected = table(m, n, [&](Index i, Index j) {
    if (backward) return ab(i, j) * slope_at_output(op.activation, saved(i, j) * op.saved_scale);
    return activated(op.activation,
                     ab(i, j) + (accumulate ? c(i, j) : 0) + (bias ? bias(0, j) : 0));
  });
  device.matmul(op);
  device.wait();
  expect_close("product", c, expected, 1);
}

void runs_sparse_layers(Device& device) {
  const DType real = any_real();
  const Index available = awkward(300), cols = awkward(300), width = awkward(150), bias = coin();
  const Inputs inputs(real, available, cols, true);
  const Rows rows(available, awkward(available));
  const Array parameters = Array(real, cols + bias, width).randomize(-0.3, 0.3);
  const Array outputs(real, rows.count, width, any_rows());
  SparseLayer op{inputs.features.sparse, rows.selection(), inputs.standardizer, parameters, outputs,
                 any_activation()};

  const Array z = inputs.standardized(rows);
  const Array with_ones =
      table(rows.count, cols + bias, [&](Index i, Index j) { return j < cols ? z(i, j) : 1; });
  const Array forward = product(with_ones, parameters);
  forward.fill([&](Index i, Index j) { return activated(op.activation, forward(i, j)); });
  device.sparse_forward(op);
  device.wait();
  expect_close("outputs", outputs, forward, 1);

  op.activation = Activation::identity;
  op.accumulate = coin();
  const Array backward = product(transposed(with_ones), outputs.randomize());
  backward.fill(
      [&](Index i, Index j) { return backward(i, j) + op.accumulate * parameters(i, j); });
  device.sparse_backward(op);
  device.wait();
  expect_close("gradient", parameters, backward, 1);
}

void drops_out(Device& device) {
  const Array values = Array(any_real(), awkward(200), awkward(300), any_rows()).randomize();
  const auto step = reachable(StepState{.dropout_key = std::uint64_t(below(1 << 30))});
  const Dropout op{values, uniform(0.1, 0.9), step.get(), below(3), below(100), below(100)};
  const Array expected = dropout_factors(op, values.rows, values.cols);
  expected.fill([&](Index i, Index j) { return expected(i, j) * values(i, j); });
  device.dropout(op);
  device.wait();
  expect_close("values", values, expected);
}

void activates(Device& device) {
  const Array x = Array(any_float(), awkward(100), awkward(500), any_rows()).randomize(-9, 9);
  const Array y = coin() ? x : Array(x.dtype, x.rows, x.cols, any_rows());
  const Activation activation = any_activation();
  const Array expected =
      table(x.rows, x.cols, [&](Index i, Index j) { return activated(activation, x(i, j)); });
  device.activate({x, y, activation});
  device.wait();
  expect_close("activations", y, expected);
}

void takes_softmax(Device& device) {
  const Array x = Array(any_float(), awkward(70), awkward(2000), any_rows()).randomize(90, 110);
  const Array y = coin() ? x : Array(x.dtype, x.rows, x.cols, any_rows());
  const bool log = coin();
  const Array expected = log_softmax(x);
  if (!log) expected.fill([&](Index i, Index j) { return std::exp(expected(i, j)); });
  device.softmax({x, y, log});
  device.wait();
  expect_close("softmax", y, expected, log);
}

void decides(Device& device) {
  const Array outputs(any_real(), awkward(300), awkward(100), any_rows());
  outputs.fill([](Index, Index) { return below(9) - 4; });  // with many ties
  const Array classes(DType::int64, outputs.rows, 1);
  const auto non_finite = reachable<std::int32_t>(0);
  device.decide({outputs, classes.at<Index>(), non_finite.get()});
  device.wait();
  expect_close("classes", classes, table(outputs.rows, 1, [&](Index i, Index) {
                 Index best = 0;
                 for (Index j = 1; j < outputs.cols; ++j)
                   best = outputs(i, j) > outputs(i, best) ? j : best;
                 return outputs.cols == 1 ? outputs(i) > 0 : best;
               }));
  expect(!*non_finite, "finite outputs pass");

  const Index spoiled = below(outputs.size());
  outputs.set(spoiled / outputs.cols, spoiled % outputs.cols, pick({NAN, INFINITY, -INFINITY}));
  device.decide({outputs, coin() ? classes.at<Index>() : nullptr, non_finite.get()});
  device.wait();
  expect(*non_finite == 1, "an output that is not finite is noticed");
}

void updates(Device& device) {
  const Index members = pick({1, 1, 3}), width = awkward(100), cols = width * members;
  const DType dtype = members > 1 ? any_real() : any_float();
  const Rule rule(real_of(dtype), width, members);
  StepState step = step_state(rule.rule, 1 + below(5));
  step.rate = uniform(0.5, 1);

  std::vector<UpdateBlock> blocks;
  std::vector<Array> gradients, actual, expected;
  for (Index count = 1 + below(3); count > 0; --count) {
    const Index rows = awkward(200);
    const Array gradient = gradients.emplace_back(dtype, rows, cols).randomize();
    Array given[3], wanted[3];  // the parameters, then the state
    for (Index a = 0; a < 3; ++a) {
      if (a <= rule.state_arrays())
        given[a] = Array(a ? real_of(dtype) : dtype, rows, cols).randomize(a < 2 ? -1 : 0, 1);
      wanted[a] = given[a] ? copy(given[a]) : zeros(rows, cols);
      if (given[a]) actual.push_back(given[a]), expected.push_back(wanted[a]);
    }
    blocks.push_back({given[0], gradient, given[1], given[2], coin()});
    for (Index i = 0; i < gradient.size(); ++i) {
      rule.step(step, i % cols, blocks.back().penalized, gradient(0, i), wanted[0].at<double>()[i],
                wanted[1].at<double>()[i], wanted[2].at<double>()[i]);
    }
  }
  const auto stored = coin() ? reachable(step) : nullptr;
  device.update({rule.rule, blocks.data(), Index(blocks.size()), stored ? StepState{} : step,
                 stored.get(), rule.column_tuning});
  device.wait();
  for (std::size_t i = 0; i < actual.size(); ++i)
    expect_close("updated", actual[i], expected[i], 1);
}

void merges_statistics(Device& device) {
  using Row = ColumnStatistics::Row;
  const DType real = any_real();
  const Index available = awkward(1500), cols = awkward(100);
  const bool sparse = below(3) == 0;
  const Inputs inputs(real, available, cols, sparse);
  const Rows rows(available, awkward(available));
  const Array weights =
      coin() ? Array(real, available, 1).fill([](Index, Index) { return below(4) / 2.0; })
             : Array();
  const Array statistics = zeros(Row::kRows, cols);
  const Index cut = 1 + below(rows.count);
  for (const Range part : {Range{0, cut}, Range{cut, rows.count}}) {
    device.column_statistics(
        {inputs.features, rows.selection().part(part), weights, real, statistics});
  }
  device.wait();

  for (Index j = 0; j < cols; ++j) {
    const auto sum = [&](const std::function<double(double)>& term) {
      double total = 0;
      for (Index i = 0; i < rows.count; ++i) {
        const double x = inputs.dense(rows[i], j), weight = weights ? weights(rows[i]) : 1;
        if (weight > 0 && (!sparse || x != 0)) total += weight * term(x);
      }
      return total;
    };
    double least = INFINITY, greatest = -INFINITY;
    const double weight =
        sum([&](double x) { return least = min(least, x), greatest = max(greatest, x), 1; });
    expect(statistics(Row::weight, j) == weight, "a column's weight is the sum of its rows'");
    if (weight == 0) continue;
    const double mean = sum([](double x) { return x; }) / weight;
    const double wanted[] = {weight,
                             mean,
                             sum([&](double x) { return (x - mean) * (x - mean); }),
                             least,
                             greatest,
                             sum([&](double x) { return x == least; }),
                             sum([&](double x) { return x == greatest; })};
    for (Index row = 0; row < Row::kRows; ++row) {
      expect_close("statistic", table(1, 1, [&](Index, Index) { return statistics(row, j); }),
                   table(1, 1, [&](Index, Index) { return wanted[row]; }), 1, real);
    }
  }
}

}  // namespace fastlin::test
