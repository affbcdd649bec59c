#include "engine/basis.hpp"

#include <stdexcept>

namespace fastlin {
namespace {

void multiply(Device& device, const SparseMatrix& a, const Matrix& b, const Matrix& product) {
  device.sparse_forward(
      {.x = a, .rows = Selection::all(a.rows), .parameters = b, .outputs = product});
}

}  // namespace

Basis::Stored::Stored(Device& device, const SparseMatrix& host, DType real)
    : values(Buffer::copy_of(device, host.values, host.nonzeros, size_of(real))),
      columns(Buffer::copy_of(device, host.columns, host.nonzeros, size_of(host.index_type))),
      offsets(Buffer::copy_of(device, host.offsets, host.rows + 1, size_of(host.index_type))),
      matrix(host) {
  matrix.values = values.data();
  matrix.columns = columns.data();
  matrix.offsets = offsets.data();
}

Basis::Basis(Network& network, const SparseMatrix& b, const SparseMatrix& transposed,
             const void* coefficients)
    : model_(network.model()),
      b_(network.device(), b, model_.real),
      transposed_(network.device(), transposed, model_.real),
      parts_(network.device(), kParts * b.cols * model_.widths[1], size_of(model_.real)) {
  if (b.rows != model_.inputs() || transposed.cols != b.rows || transposed.rows != b.cols) {
    throw std::invalid_argument("a basis needs a row for each input, and its own transpose");
  }
  Device& device = network.device();
  device.zero(parts_.data(), parts_.bytes());
  device.upload(parts_.data(), coefficients, parts_.bytes() / kParts);
  write_weights(device);
  device.wait();  // passes run on their data's stream, which need not be this one
}

UpdateBlock Basis::block(Index state_arrays) const {
  return {part(kCoefficients), part(kGradient), state_arrays > 0 ? part(kFirstState) : Matrix{},
          state_arrays > 1 ? part(kSecondState) : Matrix{}};
}

void Basis::pull_back(Device& device, void* gradient) const {
  multiply(device, transposed_.matrix, weights(gradient), part(kGradient));
}

void Basis::write_weights(Device& device) const {
  multiply(device, b_.matrix, part(kCoefficients), weights(model_.parameters));
}

Matrix Basis::part(Part which) const {
  const Index rows = b_.matrix.cols;
  return Matrix::packed(parts_.data(), model_.real, kParts * rows, model_.widths[1])
      .row_range({which * rows, (which + 1) * rows});
}

Matrix Basis::weights(void* flat) const {
  return model_.block(flat, 0).row_range({0, model_.inputs()});
}

}  // namespace fastlin
