#pragma once

#include "core/operations.hpp"

namespace fastlin::cpu::FASTLIN_ISA {

// Serial forms of the operations that move values, for other kernels to build on.

// to = from, or to += from, for reals of one type and any strides.
template <class T>
void copy(const Matrix& from, const Matrix& to, bool accumulate = false);

template <class T>
void gather_rows(const Gather& op);

// The same into contiguous columns, which must have room for whole vectors.
template <class T>
void gather_columns(const Gather& op);

}  // namespace fastlin::cpu::FASTLIN_ISA
