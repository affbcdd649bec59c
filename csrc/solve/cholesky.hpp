// Symmetric positive definite systems on the host. Matrices are real, with contiguous rows.
#pragma once

#include "engine/engine.hpp"

namespace fastlin {

// Replaces the upper triangle of A with U, where A = UᵀU, and returns the least ratio of a pivot to
// its diagonal entry. A row that depends on those before it, to within rounding, is made
// independent of them instead, so U is always the factor of some positive definite matrix.
double cholesky(const Matrix& a, Poll poll);

// Replaces each row b of `rows` with A⁻¹b.
void cholesky_solve(const Matrix& u, const Matrix& rows);

// Replaces each row b with U⁻ᵀb, which is the first half of that.
void forward_solve(const Matrix& u, const Matrix& rows);

// c -= a · b, where a is the small one.
void subtract_product(const Matrix& a, const Matrix& b, const Matrix& c);

// Copies the upper triangle of the leading square onto the lower.
void mirror(const Matrix& a);

}  // namespace fastlin
