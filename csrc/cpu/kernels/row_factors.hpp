// A packed matrix whose rows each have a factor, such as a sparse layer's weights and its features'
// offsets. Short rows would waste most of each vector, so the matrix is walked as one long row, and
// the factors are spread over it in registers. All of these run on the calling thread.
#pragma once

#include "core/matrix.hpp"

namespace fastlin::cpu::FASTLIN_ISA {

// Row j of `to` becomes factors[j] times that of `from`, which may be the same.
template <class T>
void scale_rows(const T* factors, const Matrix& from, const Matrix& to);

// Row j of `to` gains factors[j] times `row`.
template <class T>
void add_multiples(const T* factors, const T* row, const Matrix& to);

// total = Σ factors[j] × row j.
template <class T>
void sum_multiples(const T* factors, const Matrix& from, T* total);

}  // namespace fastlin::cpu::FASTLIN_ISA
