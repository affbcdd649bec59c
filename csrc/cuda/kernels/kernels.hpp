// The operations of core/device.hpp. Each only queues kernels on the stream, whose card is current.
// Sums are taken in an order that the shapes and the card settle, so results repeat bit for bit.
#pragma once

#include "core/pass.hpp"
#include "cuda/runtime.hpp"

namespace fastlin::cuda {

void gather(const Stream&, const Gather&);
void convert(const Stream&, const Convert&);
void matmul(const Stream&, const Matmul&);
void sparse_forward(const Stream&, const SparseLayer&);
void sparse_backward(const Stream&, const SparseLayer&);
void dropout(const Stream&, const Dropout&);
void loss(const Stream&, const Loss&);
void activate(const Stream&, const Activate&);
void softmax(const Stream&, const Softmax&);
void decide(const Stream&, const Decide&);
void update(const Stream&, const Update&);
void column_statistics(const Stream&, const ColumnStatistics&);

// The part of `loss` that is for softmax.
void cross_entropy(const Stream&, const Loss&);

// Whole passes in one kernel. Each returns false for one not of its kind.
bool narrow_pass(const Stream&, const Pass&);
bool small_pass(const Stream&, const Pass&);
bool sparse_pass(const Stream&, const Pass&);

// Copies the row numbers and states of some steps to where a recorded graph will look for them.
struct Stage {
  Selection rows;
  Index* staged_rows;
  const StepState* steps;
  StepState* staged_steps;
  Index step_count;  // no more than the rows
};
void stage(const Stream&, const Stage&);

// The architecture, such as 90, of the code that the current card will run.
int compiled_architecture();

}  // namespace fastlin::cuda
