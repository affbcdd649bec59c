#pragma once

#include <span>

#include "core/ranks.hpp"
#include "engine/engine.hpp"

namespace fastlin {

// An estimate of the objective's Hessian, in host memory that it does not own: a diagonal, or for a
// linear model a square block for each output's weights and intercept. A single block serves all.
template <class T>
struct Hessian {
  const T *diagonal = nullptr, *inverse_diagonal = nullptr;
  T* blocks = nullptr;
  Index block_count = 0;
  Index inputs = 0, outputs = 0;  // the shape of a linear model's parameters
  bool centred = false;           // solutions must sum to zero over the outputs

  T* block(Index output) const { return blocks + (block_count > 1 ? output : 0) * inputs * inputs; }
  Matrix square(Index output) const {
    return Matrix::packed(block(output), kDType<T>, inputs, inputs);
  }
  // Until the blocks are factored.
  T diagonal_at(Index parameter) const {
    return blocks ? block(parameter % outputs)[parameter / outputs * (inputs + 1)]
                  : diagonal[parameter];
  }

  // Readies the blocks for `solve`, in place. Each rank looks after a share of the outputs.
  void factor(const Ranks&, Poll) const;
  // Multiplies each of the vectors by the blocks' inverse.
  void solve(std::span<T* const> vectors, const Ranks&) const;
};

}  // namespace fastlin
