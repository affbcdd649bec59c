// A table's products with one column of weights: SIMD for its numbers, and a look-up for each
// code. The arguments are those of Sparse<T>::multiply and scatter.
#pragma once

#include "cpu/kernels/simd.hpp"
#include "cpu/sparse_tile.hpp"

namespace fastlin::cpu::FASTLIN_ISA {

template <class T>
void multiply_vector(CodedTile<T> tile, const T* weights, T common, Matrix outputs);

template <class T>
void scatter_vector(CodedTile<T> tile, Matrix deltas, T* sums);

}  // namespace fastlin::cpu::FASTLIN_ISA
