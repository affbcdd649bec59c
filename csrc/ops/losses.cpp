#include <cmath>

#include "core/dispatch.hpp"
#include "ops/operands.hpp"

namespace fastlin::checked {
namespace {

// A kernel takes targets of its outputs' type. Rather than round finer targets to 16 bits, both
// are widened.
DType working_type(const Matrix& outputs, const Matrix& targets) {
  const bool differ = is_float(targets.dtype) && targets.dtype != outputs.dtype;
  return differ ? real_of(outputs.dtype) : outputs.dtype;
}

void check_indices(const Matrix& labels, Index classes, Index ignore_index) {
  with_index(labels.dtype, [&]<class I>() {
    for (Index row = 0; row < labels.rows; ++row) {
      const Index label = *labels.at<I>(row);
      if ((label >= 0 && label < classes) || label == ignore_index) continue;
      throw std::invalid_argument("label " + std::to_string(label) + " in row " +
                                  std::to_string(row) + " is out of range for " +
                                  std::to_string(classes) + " classes");
    }
  });
}

void check(Device& device, const CrossEntropy& options, Index rows, Index classes) {
  if (classes == 0) throw std::invalid_argument("a cross-entropy needs at least one class");
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
    reject_value("label_smoothing", options.label_smoothing, "from 0 to 1");
  }
  if (!std::isfinite(options.grad_scale)) reject_value("grad_scale", options.grad_scale, "finite");
  if (options.class_weight) {
    require_float("class_weight", options.class_weight);
    require_shape("class_weight", options.class_weight, classes);
  }
  if (options.row_scale) {
    require_float("row_scale", options.row_scale);
    if (options.row_scale.size() != 1) require_shape("row_scale", options.row_scale, rows);
  }
  const Matrix& labels = options.labels;
  if (is_float(labels.dtype)) return require_shape("labels", labels, rows, classes);
  if (labels.dtype == DType::uint8) reject_type("labels", labels.dtype, "int32, int64 or floats");
  require_shape("labels", labels, rows);
  // A GPU's labels cannot be seen without waiting for it. There a stray one gives NaN.
  if (device.is_host()) check_indices(labels, classes, options.ignore_index);
}

// A cross-entropy's options as a kernel takes them, for logits of `dtype`.
class StagedOptions {
 public:
  StagedOptions(Device& device, const CrossEntropy& options, DType dtype)
      : options_(options),
        has_indices_(!is_float(options.labels.dtype)),
        values_(Staged::input(device, has_indices_ ? Matrix{} : options.labels, dtype,
                              Layout::contiguous_rows)),
        class_weight_(Staged::input(device, options.class_weight, real_of(dtype), Layout::packed)),
        row_scale_(Staged::input(device, options.row_scale, real_of(dtype), Layout::any)) {}

  bool overlaps(const Matrix& output) const {
    return overlap(options_.labels, output) || overlap(*class_weight_, output) ||
           overlap(*row_scale_, output);
  }

  Loss loss(const Matrix& logits, Range rows, const Matrix& result, const Matrix& gradient) const {
    Matrix weights = *row_scale_;
    if (weights.size() == 1) weights.rows = options_.labels.rows, weights.row_stride = 0;
    return {.outputs = logits,
            .targets = {has_indices_ ? options_.labels : Matrix{}, *values_, weights},
            .rows = {nullptr, rows.begin, rows.size()},
            .gradient = gradient,
            .gradient_scale = options_.grad_scale,
            .result = result,
            .reduction = options_.reduction,
            .class_weight = class_weight_->data,
            .label_smoothing = options_.label_smoothing,
            .ignore_index = options_.ignore_index};
  }

 private:
  const CrossEntropy& options_;
  bool has_indices_;
  Staged values_, class_weight_, row_scale_;
};

// Enough rows to repay a pass over the weights and their gradient, and more while the logits are
// small: as many as suit a CPU's caches, or fill a GPU.
Index rows_per_chunk(const Device& device, Index rows, Index classes) {
  const Index most = device.is_host() ? max<Index>(256, (1 << 20) / classes)
                                      : max<Index>(512, (1 << 24) / classes);
  return ceil_div(rows, ceil_div(rows, most));
}

// Made on the device, since an upload would wait for it: the softmax of a lone zero is 1.
void fill_with_ones(Device& device, const Matrix& column) {
  device.zero(column.data, column.rows * size_of(column.dtype));
  device.softmax({column, column});
}

void clear(Device& device, const Matrix& matrix) {
  if (!matrix || matrix.size() == 0) return;
  const Buffer zero(device, 1, size_of(matrix.dtype));
  device.zero(zero.data(), zero.bytes());
  device.convert({{zero.data(), matrix.dtype, matrix.rows, matrix.cols, 0, 0}, matrix});
}

void check(const Layer& layer, const Layer& gradients) {
  require_float("x", layer.x);
  // 16-bit floats mix with float32, as they do under autocast.
  const auto require_precision = [&](const char* name, const Matrix& matrix) {
    if (is_float(matrix.dtype) && real_of(matrix.dtype) == real_of(layer.x.dtype)) return;
    require_type(name, matrix, layer.x.dtype, "x");
  };
  require_precision("weight", layer.weight);
  require_shape("weight", layer.weight, layer.weight.rows, layer.x.cols);
  if (layer.bias) {
    require_precision("bias", layer.bias);
    require_shape("bias", layer.bias, layer.weight.rows);
  }
  if (gradients.x) require_output("dx", gradients.x, layer.x, "x");
  if (gradients.weight) require_output("dweight", gradients.weight, layer.weight, "weight");
  if (gradients.bias) require_output("dbias", gradients.bias, layer.bias, "bias");
}

}  // namespace

void softmax_cross_entropy(Device& device, const Matrix& logits, const CrossEntropy& options,
                           const Matrix& loss, const Matrix& gradient) {
  require_float("logits", logits);
  if (gradient) require_output("out", gradient, logits, "logits");
  check(device, options, logits.rows, logits.cols);
  const DType dtype = working_type(logits, options.labels);
  const StagedOptions staged(device, options, dtype);
  const auto from = Staged::input(device, logits, dtype, Layout::contiguous_rows);
  const auto to = Staged::output(device, gradient, dtype,
                                 overlap_shifted(*from, gradient) || staged.overlaps(gradient));
  device.loss(staged.loss(*from, {0, logits.rows}, loss, *to));
  to.commit();
}

void linear_cross_entropy(Device& device, const Layer& layer, const CrossEntropy& options,
                          const Matrix& loss, const Layer& gradients) {
  const Index rows = layer.x.rows, classes = layer.weight.rows;
  check(layer, gradients);
  check(device, options, rows, classes);
  if (rows == 0) {
    for (const Matrix& result : {loss, gradients.weight, gradients.bias}) clear(device, result);
    return;
  }

  const DType real = real_of(layer.x.dtype);
  const StagedOptions staged(device, options, real);
  const auto weight = Staged::input(device, layer.weight, real, Layout::any);
  const auto bias = Staged::input(device, layer.bias, real, Layout::packed);
  const auto dweight = Staged::output(device, gradients.weight, real, false);
  const auto dbias = Staged::output(device, gradients.bias.transposed(), real, false);

  const Index height = rows_per_chunk(device, rows, classes);
  const Buffer memory(device, height * classes + height + 1, size_of(real));
  const Buffer total_memory(device, 1, sizeof(double));
  const Matrix scratch = Matrix::packed(memory.data(), real, height * classes + height + 1);
  const Matrix ones = scratch.row_range({height * classes, scratch.rows - 1});
  const Matrix part = scratch.row_range({scratch.rows - 1, scratch.rows});
  const Matrix total = Matrix::packed(total_memory.data(), DType::float64, 1);
  if (*dbias) fill_with_ones(device, ones);

  // Only the forward product loses nothing in bfloat16: the gradient of the logits has more bits.
  const bool is_bf16 = layer.x.dtype == DType::bfloat16 && layer.weight.dtype == DType::bfloat16;
  const bool reduces = options.reduction != Reduction::none;
  const bool differentiates = gradients.x || gradients.weight || gradients.bias;
  for (Index first = 0; first < rows; first += height) {
    const Range chunk{first, min(first + height, rows)};
    const auto x = Staged::input(device, layer.x.row_range(chunk), real, Layout::any);
    const Matrix logits = Matrix::packed(memory.data(), real, chunk.size(), classes);
    device.matmul({.a = *x,
                   .b = weight->transposed(),
                   .c = logits,
                   .bias = bias->data,
                   .precision = is_bf16 ? Precision::bf16 : Precision::full});
    device.loss(staged.loss(logits, chunk, reduces ? part : loss.row_range(chunk),
                            differentiates ? logits : Matrix{}));
    const bool accumulate = first > 0;
    if (reduces) device.convert({part, total, accumulate});
    if (gradients.x.size() > 0) {
      const auto dx = Staged::output(device, gradients.x.row_range(chunk), real, false);
      device.matmul({logits, *weight, *dx});
      dx.commit();
    }
    if (dweight->size() > 0) device.matmul({logits.transposed(), *x, *dweight, accumulate});
    if (*dbias) {
      device.matmul({ones.row_range({0, chunk.size()}).transposed(), logits, *dbias, accumulate});
    }
  }
  if (reduces) device.convert({total, loss});
  dweight.commit();
  dbias.commit();
}

void pointwise_loss(Device& device, LossKind kind, const Matrix& outputs, const Matrix& targets,
                    Reduction reduction, const Matrix& loss, const Matrix& gradient) {
  require_float("outputs", outputs);
  require_float("targets", targets);
  require_shape("targets", targets, outputs.rows, outputs.cols);
  if (gradient) require_output("out", gradient, outputs, "outputs");
  const DType dtype = working_type(outputs, targets);
  const auto from = Staged::input(device, outputs, dtype, Layout::contiguous_rows);
  const auto values = Staged::input(device, targets, dtype, Layout::contiguous_rows);
  const auto to = Staged::output(device, gradient, dtype,
                                 overlap_shifted(*from, gradient) || overlap(*values, gradient));
  device.loss({.criterion = {kind},
               .outputs = *from,
               .targets = {.values = *values},
               .rows = Selection::all(outputs.rows),
               .gradient = *to,
               .result = loss,
               .reduction = reduction});
  to.commit();
}

}  // namespace fastlin::checked
