// Whole passes. The shapes fall on both sides of what the fused kernels accept.
#include <cmath>

#include "engine/engine.hpp"
#include "reference.hpp"
#include "tests.hpp"

namespace fastlin::test {
namespace {

// A random model and data set, and plain backpropagation through it.
struct Problem {
  Problem()
      : real(any_real()),
        layers(pick({1, 1, 1, 2, 3})),
        members(layers == 1 ? pick({1, 1, 1, 3}) : 1),
        width(awkward(40)),
        available(awkward(500)),
        data(real, available, awkward(layers == 1 ? 900 : 100), below(4) == 0),
        supervision(real, available, width, members),
        rows(available, coin() ? available : awkward(available)),
        x(data.standardized(rows)),
        widths{x.cols} {
    while (Index(widths.size()) < layers) widths.push_back(awkward(70));
    widths.push_back(width * members);
    Model& model = pass.model;
    model = {.widths = widths.data(),
             .layers = layers,
             .real = real,
             .bias = below(4) > 0,
             .activation = pick({Activation::relu, Activation::tanh, Activation::sigmoid}),
             .dropout = layers > 1 ? pick({0.0, 0.25}) : 0,
             .criterion = supervision.criterion,
             .standardizer = data.standardizer};
    parameters = Array(real, model.parameter_count(), 1);
    for_each_parameter([&](Index at, Index layer, Index, Index) {
      parameters.set(at, 0, uniform() / std::sqrt(widths[layer]));
    });
    model.parameters = parameters.data;
    pass.examples = {data.features, supervision.targets, rows.selection()};
    pass.loss_scale = uniform(0.5, 1) / (width * std::sqrt(x.cols));
  }

  void for_each_parameter(
      const std::function<void(Index at, Index layer, Index row, Index col)>& visit) const {
    for (Index layer = 0, at = 0; layer < layers; ++layer) {
      for (Index row = 0; row < widths[layer] + pass.model.bias; ++row) {
        for (Index col = 0; col < widths[layer + 1]; ++col) visit(at++, layer, row, col);
      }
    }
  }

  struct Outcome {
    Array outputs, sums, gradient;
  };

  // Of the selected rows in `batch`, at the parameters `flat`. Without a step there is no dropout.
  Outcome run(const Array& flat, Range batch, const StepState* step, Index first_row = 0) {
    const Model& model = pass.model;
    const Index count = batch.size();
    std::vector<Array> blocks, inputs, slopes, gradients(layers);
    Array z = table(count, x.cols, [&](Index i, Index j) { return x(batch.begin + i, j); });
    for (Index layer = 0; layer < layers; ++layer) {
      const Index in = widths[layer], out = widths[layer + 1], offset = model.offset(layer);
      blocks.push_back(table(in + model.bias, out,
                             [&](Index i, Index j) { return flat(offset + i * out + j); }));
      inputs.push_back(
          table(count, in + model.bias, [&](Index i, Index j) { return j < in ? z(i, j) : 1; }));
      z = product(inputs[layer], blocks[layer]);
      if (layer + 1 == layers) break;
      const Array kept =
          step ? dropout_factors({{}, model.dropout, step, layer, first_row}, count, out) : Array();
      slopes.push_back(table(count, out, [&](Index i, Index j) {
        near_kink |=
            model.activation == Activation::relu && z(i, j) != 0 && std::abs(z(i, j)) < 2e-6;
        const double y = activated(model.activation, z(i, j)), factor = kept ? kept(i, j) : 1;
        z.set(i, j, y * factor);
        return slope_at_output(model.activation, y) * factor;
      }));
    }

    const auto score = supervision.score(z, rows.selection().part(batch));
    near_kink |= score.near_kink;
    Array delta = score.gradient;
    for (Index layer = layers - 1;; --layer) {
      gradients[layer] = product(transposed(inputs[layer]), delta);
      if (layer == 0) break;
      const Array back = product(delta, transposed(blocks[layer]));
      delta = table(count, widths[layer],
                    [&](Index i, Index j) { return back(i, j) * slopes[layer - 1](i, j); });
    }
    const Array gradient = zeros(flat.rows, 1);
    for_each_parameter([&](Index at, Index layer, Index row, Index col) {
      gradient.set(at, 0, pass.loss_scale * gradients[layer](row, col));
    });
    return {z, score.sums, gradient};
  }

  // A float32 run that came this close to a kink may rightly have taken its other side.
  bool is_ambiguous() const { return near_kink && real == DType::float32; }

  const DType real;
  const Index layers, members, width;
  const Index available;
  const Inputs data;
  const Supervision supervision;
  const Rows rows;
  const Array x;  // the selected rows, standardised
  std::vector<Index> widths;
  Array parameters;
  Pass pass;
  bool near_kink = false;
};

}  // namespace

void predicts(Device& device) {
  Problem problem;
  Pass& pass = problem.pass;
  const Array outputs(problem.real, problem.rows.count, pass.model.outputs());
  pass.examples.targets = {};
  pass.outputs = outputs;
  Engine(device).run(pass);
  device.wait();
  expect_close("outputs", outputs,
               problem.run(problem.parameters, {0, outputs.rows}, nullptr).outputs, 1);
}

void evaluates(Device& device) {
  Problem problem;
  Pass& pass = problem.pass;
  const auto step = reachable(StepState{.dropout_key = 7});
  const Array sums = zeros(1, pass.model.terms());
  const Array gradient = below(4) ? Array(problem.real, problem.parameters.rows, 1) : Array();
  pass.goal = Pass::Goal::evaluate;
  pass.loss_sums = sums.at<double>();
  pass.gradient = gradient.data;
  if (gradient && coin()) pass.steps = step.get(), pass.first_row = below(50);
  Engine(device).run(pass);
  device.wait();

  const auto expected =
      problem.run(problem.parameters, {0, problem.rows.count}, pass.steps, pass.first_row);
  expect_close("loss sums", sums, expected.sums, 1, problem.real);
  if (gradient && !problem.is_ambiguous())
    expect_close("gradient", gradient, expected.gradient, pass.loss_scale);
}

void descends(Device& device) {
  Problem problem;
  Pass& pass = problem.pass;
  const Index rows = problem.rows.count, size = problem.parameters.rows, terms = pass.model.terms();
  const Rule rule(problem.real, problem.width, problem.members);
  pass.goal = Pass::Goal::descend;
  pass.batch_size = max(awkward(rows + 1), rows / 8);

  std::pmr::vector<StepState> steps;
  for (Index s = 0; s < pass.step_count(); ++s) {
    steps.push_back(step_state(rule.rule, s + 1));
    steps.back().rate = uniform(0.5, 1);
    steps.back().dropout_key = below(1 << 30);
  }
  const Array weights = copy(problem.parameters), wanted_state[] = {zeros(size, 1), zeros(size, 1)};
  Array state[2];
  for (Index a = 0; a < rule.state_arrays(); ++a)
    state[a] = Array(problem.real, size, 1).fill(wanted_state[a]);
  const Array sums = zeros(steps.size(), terms), wanted_sums = copy(sums);
  pass.steps = steps.data();
  pass.loss_sums = sums.at<double>();
  pass.optimizer = {rule.rule, rule.column_tuning, state[0].data, state[1].data};
  Engine(device).run(pass);
  device.wait();

  for (Index s = 0; s < pass.step_count(); ++s) {
    const Range batch{s * pass.batch_size, min(rows, (s + 1) * pass.batch_size)};
    const auto outcome = problem.run(weights, batch, &steps[s]);
    for (Index term = 0; term < terms; ++term) wanted_sums.set(s, term, outcome.sums(0, term));
    problem.for_each_parameter([&](Index at, Index layer, Index row, Index col) {
      rule.step(steps[s], col, row < pass.model.widths[layer], outcome.gradient(at) / batch.size(),
                *weights.at<double>(at), *wanted_state[0].at<double>(at),
                *wanted_state[1].at<double>(at));
    });
  }
  if (problem.is_ambiguous()) return;
  expect_close("each step's loss sums", sums, wanted_sums, 1, problem.real);
  expect_close("parameters", problem.parameters, weights);
  for (Index a = 0; a < rule.state_arrays(); ++a)
    expect_close("state", state[a], wanted_state[a], pass.loss_scale);
}

}  // namespace fastlin::test
