// Everything in this folder is compiled once per instruction set, into the namespace FASTLIN_ISA.
// It must define no symbol outside that namespace, so it uses no standard containers or strings:
// memory comes from Scratch.
#pragma once

#include "cpu/host.hpp"

namespace fastlin::cpu::FASTLIN_ISA {

// The operations of core/device.hpp and cpu/host.hpp.
void gather(const Gather&);
void convert(const Convert&);
void matmul(const Matmul&);
void sparse_forward(const SparseLayer&);
void sparse_backward(const SparseLayer&);
void dropout(const Dropout&);
void loss(const Loss&);
void activate(const Activate&);
void softmax(const Softmax&);
void decide(const Decide&);
void update(const Update&);
void column_statistics(const ColumnStatistics&);
double blend(const Blend<float>&);
double blend(const Blend<double>&);
void loss_points(const LossPoints<float>&);
void loss_points(const LossPoints<double>&);
template <class T>
void dual_steps(const DualSteps<T>&);

// Fused passes for linear models. Each returns false for a pass that is not its kind.
bool narrow_pass(const Pass&);
bool sparse_pass(const Pass&);

// The pieces that fused passes build on. They run on the calling thread.

template <class T>
void matmul_serially(const Matmul& op);

// A training loss on real outputs that are stored transposed: op.outputs has a row for each output
// and a column for each of op.rows, padded to whole vectors with finite values. The gradient
// replaces the outputs; the padding's is 0.
void transposed_loss(const Loss& op);

// One update of `count` packed real parameters, with `tuning` in place of the rule's own. `first`
// and `second` are null where the rule has no such state.
template <class T>
void update_span(const UpdateRule& rule, const Tuning<double>& tuning, const StepState& step,
                 Index count, T* parameters, const T* gradient, T* first, T* second);

}  // namespace fastlin::cpu::FASTLIN_ISA
