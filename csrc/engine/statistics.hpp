#pragma once

#include "engine/dataset.hpp"

namespace fastlin {

// Fills `table`, packed float64 on the host and laid out as ColumnStatistics', for all of the
// data's rows. The zeros that sparse rows omit count too.
void summarize_columns(Dataset& data, const Matrix& table, Poll poll);

// Whether any row stores a column twice.
bool repeats_entries(const SparseMatrix& x);

}  // namespace fastlin
