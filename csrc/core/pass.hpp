// A whole walk over some rows. The training loop offers it to the device, which may have a fused
// kernel for it, and otherwise builds it from single operations.
#pragma once

#include "core/operations.hpp"

namespace fastlin {

// A stack of dense layers and a loss. Layer l's parameters are a packed block of widths[l] rows of
// weights and, with `bias`, one row of intercepts; the blocks follow each other in one flat buffer.
struct Model {
  const Index* widths = nullptr;  // on the host: the inputs, then each layer's outputs
  Index layers = 1;
  DType real = DType::float32;
  bool bias = true;
  Activation activation = Activation::relu;
  double dropout = 0;
  Criterion criterion;
  Precision precision = Precision::full;
  Standardizer standardizer;
  void* parameters = nullptr;

  FASTLIN_INLINE Index inputs() const { return widths[0]; }
  FASTLIN_INLINE Index outputs() const { return widths[layers]; }
  FASTLIN_INLINE Index terms() const { return criterion.terms(outputs()); }
  FASTLIN_INLINE Index offset(Index layer) const {
    Index total = 0;
    for (Index l = 0; l < layer; ++l) total += (widths[l] + bias) * widths[l + 1];
    return total;
  }
  FASTLIN_INLINE Index parameter_count() const { return offset(layers); }

  // A layer's block within any buffer that is laid out as the parameters are.
  FASTLIN_INLINE Matrix block(void* flat, Index layer) const {
    if (!flat) return {};
    return Matrix::packed(static_cast<char*>(flat) + offset(layer) * size_of(real), real,
                          widths[layer] + bias, widths[layer + 1]);
  }
};

// The work of a forward pass, on average.
FASTLIN_INLINE double multiply_adds_per_row(const Model& model, const Features& features) {
  const auto dense = static_cast<double>(model.parameter_count());
  if (!features.sparse) return dense;
  const double stored = double(features.sparse.nonzeros) / double(max<Index>(features.rows(), 1));
  return dense - (double(model.inputs()) - stored) * double(model.widths[1]);
}

struct Examples {
  Features features;
  Targets targets;
  Selection rows;
};

struct Optimizer {
  UpdateRule rule;
  Matrix column_tuning;  // as Update's
  void* first = nullptr;
  void* second = nullptr;  // state, laid out as the parameters are; null where the rule has none
};

struct Pass {
  enum class Goal : std::uint8_t {
    predict,   // store the outputs
    evaluate,  // add up the loss, and store its gradient if there is a place for it
    descend,   // take a step for each batch
  };

  Goal goal = Goal::predict;
  Model model;
  Examples examples;

  Matrix outputs;  // predict: packed, a row for each selected row

  // evaluate and descend. The gradient is that of loss_scale × the weighted losses' sum (evaluate)
  // or that sum over the batch's row count (descend). Penalties belong to the update.
  double loss_scale = 1;
  double* loss_sums = nullptr;  // added to: model.terms() unscaled sums for each batch
  void* gradient = nullptr;     // evaluate: laid out as the parameters are

  // One for each batch. An evaluation that is part of a step has that step's, for dropout, and its
  // first row's position in the batch.
  const StepState* steps = nullptr;
  Index first_row = 0;

  Index batch_size = 0;  // descend; the last batch may be shorter
  Optimizer optimizer;

  FASTLIN_INLINE Index step_count() const { return ceil_div(examples.rows.count, batch_size); }
  FASTLIN_INLINE Index rows_at_once() const {
    return goal == Goal::descend ? min(batch_size, examples.rows.count) : examples.rows.count;
  }
};

}  // namespace fastlin
