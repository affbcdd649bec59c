// Turns a table's columns of numbers and of category codes into rows of terms: dense, coded or
// compressed.
#pragma once

#include <span>

#include "core/matrix.hpp"

namespace fastlin::cpu {

struct TableColumn {
  enum class Cell : std::uint8_t { int8, uint8, int16, int32, int64, float32, float64 };
  enum Finding : std::uint8_t { kGap = 1, kInfinity = 2 };

  const char* cells;  // aligned
  Index stride;       // in bytes
  Cell type;

  // A category's cell is a code that `terms` looks up, from code -1 on. Without `terms` it is the
  // term itself. A term below zero gives no entry.
  bool category;
  std::span<const std::int32_t> terms;

  // A number is the value of `first_term`. With `knots` it is instead shared between the terms of
  // the two knots around it; of only two knots, the first has no term. NaN stands for `fill`, and
  // sets `gap_term` to 1 unless that is below zero.
  std::int32_t first_term, gap_term;
  double fill;
  std::span<const double> knots;

  // Whether a number that is 0 gets an entry too. Where zeros are few, rows of one length are
  // quicker to read than shorter ones.
  bool keeps_zeros;

  std::uint8_t* findings;  // what has been met among its numbers
};

// Judged by the column's first rows.
bool has_few_zeros(const TableColumn&, Index rows);

struct Table {
  std::span<const TableColumn> columns;
  Index rows;

  // Fills a packed matrix with a column for each term.
  void write_dense(const Matrix& out) const;

  // For a table of categories: fills a packed int32 matrix with each cell's term. A cell with no
  // term occurs only in a row of weight zero, and gets 0 so that every code is in range.
  void write_codes(const Matrix& out) const;

  // Fills the rows + 1 `offsets` of the sparse rows, and returns their number of entries.
  Index count_entries(const Matrix& offsets) const;
  // `terms` has the type of `offsets`.
  void write_sparse(const Matrix& offsets, const Matrix& terms, const Matrix& values) const;
};

// The total weights of a column's numbers and of its gaps, and the numbers' weighted mean. That is
// exact for a constant column, so filling its gaps leaves it constant.
struct NumberTally {
  double weight = 0, gap_weight = 0, mean = 0;
  bool has_infinity = false;
};
NumberTally tally_numbers(const TableColumn&, Index rows, const double* weights);

// totals[code + 1] += the row's weight, or 1 if there are no weights.
void tally_codes(const TableColumn&, Index rows, const double* weights, std::span<double> totals);

}  // namespace fastlin::cpu
