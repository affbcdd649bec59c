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

// Copies the upper triangle of the leading square onto the lower.
void mirror(const Matrix& a);

}  // namespace fastlin
