#pragma once

#include "cpu/sparse_rows.hpp"

namespace fastlin::cpu {

// What dual coordinate ascent keeps for one row of a softmax model.
template <class T>
struct DualRow {
  T* shares;  // its dual variables: a distribution over the classes
  Index label;
  T gain;  // the weights lose gain × the row × any rise in its shares
  // Measured at its last step, before that moved anything, and unweighted: the cross-entropy, and
  // the symmetric Kullback-Leibler divergence between the shares and the model's probabilities.
  T loss, divergence;
};

// A step of dual coordinate ascent on each of some rows in turn, on the calling thread. Anything
// with a value for each class is packed, and padded to whole vectors.
template <class T>
struct DualSteps {
  DualRow<T>* rows;
  const Index* order;  // an index into `rows` for each row of `outputs`
  // On entry, the part of each row's outputs that does not come from the operands below. On return,
  // the multiple of that row which each class's weights gain.
  Matrix outputs;
  // The intercepts, which are -infinity in the padding, move as the weights of a constant feature
  // would. Each class has its own square of that feature.
  T* intercepts;
  const T* constant_squares;
  T relaxation;  // 1 takes the best step, and up to 2 one that goes beyond it and still gains

  // Either the rows are sparse, one for each of `rows`, and the weights are read and updated here,
  SparseTile<T, std::int32_t> sparse;
  Matrix weights;
  // or the caller does both, and gives the rows' products with each other (the lower triangle).
  Matrix gram;
};

}  // namespace fastlin::cpu
