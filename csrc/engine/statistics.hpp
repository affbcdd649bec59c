#pragma once

#include "engine/dataset.hpp"

namespace fastlin {

// Fills `table`, packed float64 on the host and laid out as ColumnStatistics', for all of the
// data's rows. The zeros that sparse rows omit count too.
void summarize_columns(Dataset& data, const Matrix& table, Poll poll);

// On the host. It computes in float64, the standardizer's type, and rounds to that of the packed
// `to`.
void standardize(const Matrix& from, const Standardizer&, const Matrix& to);

}  // namespace fastlin
