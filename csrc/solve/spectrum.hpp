#pragma once

#include <span>

#include "solve/objective.hpp"

namespace fastlin {

// The spread of the rows z that a first layer sees, with a 1 for the intercept, from which a safe
// learning rate follows. Each row counts by its weight over the mean weight, w. Both are 0 without
// rows, and NaN if a row that was looked at is not finite.
struct Spectrum {
  double top_eigenvalue;    // of the mean of w·zzᵀ: what limits the step of a large batch
  double max_squared_norm;  // of w·‖z‖²: what limits the step of a single row
};

// From a fixed sample of the rows. Given the `columns` that remain of wider data, it finds what it
// would with the empty ones too.
Spectrum estimate_spectrum(const Objective&, std::span<const Index> columns, Poll);

}  // namespace fastlin
