#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/dataset.hpp"

namespace fastlin {

// Sparse rows without their empty columns, and optionally with the columns that belong to a single
// row merged into one for that row. fastlin/_solve/_compaction.py says why.
struct Compaction {
  std::vector<double> values;
  std::vector<std::int32_t> columns, offsets;  // a row for each of the data's

  Index cols = 0;
  std::vector<Index> kept;  // the old columns that come first, unchanged; merged ones follow

  // Old column j's weight is factors[j] times that of new column targets[j].
  std::vector<Index> targets;
  std::vector<double> factors;
};

// `scale` is the standardizer's, for merging, or null. Returns nothing if little would be saved.
std::optional<Compaction> compact_columns(const Dataset& data, const double* scale);

// to = those columns of dense rows on the host, in the data's real type.
void take_columns(const Dataset& data, std::span<const Index> columns, const Matrix& to);

// Whether any row stores a column twice.
bool repeats_entries(const Csr& x);

}  // namespace fastlin
