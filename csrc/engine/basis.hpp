#pragma once

#include "engine/network.hpp"

namespace fastlin {

// Keeps a first layer's weights at W = B · C, for a fixed sparse B, so that a solver steps on the
// coefficients C. Passes still see an ordinary layer: rows look up W, and B costs one product each
// way in a step, however many rows it has.
class Basis {
 public:
  // All in host memory. `coefficients` is packed, and its product replaces the network's weights.
  // The network must outlive the basis.
  Basis(Network& network, const SparseMatrix& b, const SparseMatrix& transposed,
        const void* coefficients);

  // What a rule with that many arrays of state updates in place of W.
  UpdateBlock block(Index state_arrays) const;

  // The gradient of C, from that of the whole model.
  void pull_back(Device& device, void* gradient) const;
  void write_weights(Device& device) const;

 private:
  struct Stored {
    Stored(Device& device, const SparseMatrix& host, DType real);

    Buffer values, columns, offsets;
    SparseMatrix matrix;
  };
  enum Part { kCoefficients, kGradient, kFirstState, kSecondState, kParts };

  Matrix part(Part which) const;
  Matrix weights(void* flat) const;

  const Model& model_;
  Stored b_, transposed_;
  Buffer parts_;
};

}  // namespace fastlin
