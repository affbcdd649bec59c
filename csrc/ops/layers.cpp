// Products and activations.
#include "ops/operands.hpp"

namespace fastlin::checked {
namespace {

void multiply(Device& device, const Matrix& a, const Matrix& b, const Matrix& bias,
              Activation activation, const Matrix& out) {
  if (out.size() == 0) return;
  const DType real = real_of(a.dtype);
  const bool is_bf16 = a.dtype == DType::bfloat16;
  const DType operands = is_bf16 && device.takes_bf16_operands() ? a.dtype : real;
  const auto left = Staged::input(device, a, operands, Layout::any);
  const auto right = Staged::input(device, b, operands, Layout::any);
  const auto offset = Staged::input(device, bias, real, Layout::packed);
  const auto product =
      Staged::output(device, out, real, overlap(a, out) || overlap(b, out) || overlap(bias, out));
  device.matmul({.a = *left,
                 .b = *right,
                 .c = *product,
                 .bias = offset->data,
                 .activation = activation,
                 .precision = is_bf16 ? Precision::bf16 : Precision::full});
  product.commit();
}

void map_rows(Device& device, const Matrix& x, const Matrix& out,
              FunctionRef<const Matrix&, const Matrix&> kernel) {
  require_float("x", x);
  require_output("out", out, x, "x");
  if (x.size() == 0) return;
  const auto from = Staged::input(device, x, x.dtype, Layout::contiguous_rows);
  const auto to = Staged::output(device, out, x.dtype, overlap_shifted(*from, out));
  kernel(*from, *to);
  to.commit();
}

}  // namespace

void matmul(Device& device, const Matrix& a, const Matrix& b, const Matrix& out) {
  require_float("a", a);
  require_type("b", b, a.dtype, "a");
  if (a.cols != b.rows) {
    throw std::invalid_argument("a has " + std::to_string(a.cols) + " columns, but b has " +
                                std::to_string(b.rows) + " rows");
  }
  require_output("out", out, Matrix::packed(nullptr, a.dtype, a.rows, b.cols), "a");
  multiply(device, a, b, {}, Activation::identity, out);
}

void linear(Device& device, const Matrix& x, const Matrix& weight, const Matrix& bias,
            Activation activation, const Matrix& out) {
  require_float("x", x);
  require_type("weight", weight, x.dtype, "x");
  require_shape("weight", weight, weight.rows, x.cols);
  if (bias) {
    require_type("bias", bias, x.dtype, "x");
    require_shape("bias", bias, weight.rows);
  }
  require_output("out", out, Matrix::packed(nullptr, x.dtype, x.rows, weight.rows), "x");
  multiply(device, x, weight.transposed(), bias, activation, out);
}

void activate(Device& device, Activation activation, const Matrix& x, const Matrix& out) {
  map_rows(device, x, out,
           [&](const Matrix& from, const Matrix& to) { device.activate({from, to, activation}); });
}

void softmax(Device& device, bool log, const Matrix& x, const Matrix& out) {
  map_rows(device, x, out,
           [&](const Matrix& from, const Matrix& to) { device.softmax({from, to, log}); });
}

}  // namespace fastlin::checked
