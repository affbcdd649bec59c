// The ways to go over a loss. Each takes one thread's share, multiplies the gradient by
// `scale`, and adds the weighted losses to `sums`.
#pragma once

#include "core/operations.hpp"

namespace fastlin::cpu::FASTLIN_ISA {

// Across rows, on transposed tiles: narrow softmaxes, and narrow pointwise losses in training.
void loss_by_columns(const Loss& op, Range rows, double scale, double* sums);
// Along each row: wide softmaxes.
void loss_by_rows(const Loss& op, Range rows, double scale, double* sums);
// Along each row: wide pointwise losses in training.
void pointwise_loss_by_rows(const Loss& op, Range rows, double scale, double* sums);
// A pointwise single operation, which has one sum and plain targets.
void loss_by_elements(const Loss& op, Range elements, double scale, double* sums);

FASTLIN_INLINE Index label_at(const Matrix& labels, Index row) {
  return labels.dtype == DType::int64 ? *labels.at<std::int64_t>(row)
                                      : *labels.at<std::int32_t>(row);
}

FASTLIN_INLINE bool is_class(Index label, Index classes) {
  return static_cast<std::uint64_t>(label) < static_cast<std::uint64_t>(classes);
}

FASTLIN_INLINE bool stores_each_loss(const Loss& op) {
  return op.result && op.reduction == Reduction::none;
}

// `outputs` are op's, with a row for each of op.rows.
void add_offsets(const Loss& op, const Matrix& outputs);

}  // namespace fastlin::cpu::FASTLIN_ISA
