#pragma once

#include <vector>

#include "cpu/sparse_rows.hpp"
#include "solve/design.hpp"

namespace fastlin {

// Σ weight × eeᵀ over a sample of sparse rows, where e is a row's entries, a 1 and any targets.
//
// Each pair of entries would be a scattered addition. But columns that are in nearly every row,
// such as a table's numbers, join the 1 and the targets in a dense block, which vectors multiply.
class SparseProducts {
 public:
  struct Rows {
    const cpu::SparseRows<double>& x;
    Index features;
    double entries;  // in a row, on average
    Matrix targets;
    Standardizer target_units;
  };

  SparseProducts(const Rows&, const Sample&, Poll);

  // Columns are numbered in e's order. Products of two different targets are not kept.
  double operator()(Index j, Index k) const {
    if (j > k) std::swap(j, k);
    if (j > rows_.features) return sums_.target_squares[j - rows_.features - 1];
    if (slots_[k] < 0) std::swap(j, k);
    if (slots_[k] >= 0)
      return sums_.by_dense[(slots_[j] < 0 ? j : rows_.features + slots_[j]) * width_ + slots_[k]];
    const Index n = rows_.features;
    return sums_.pairs[j * n + k] + (j == k ? 0 : sums_.pairs[k * n + j]);
  }

 private:
  struct Sums {
    std::vector<double> pairs;     // of the sparse columns, each in the order that a row stores it
    std::vector<double> by_dense;  // the dense block times each feature, and then times itself
    std::vector<double> target_squares;
  };
  struct Tile;

  bool reads_codes() const { return rows_.x.table() && rows_.x.scale() && rows_.x.only_scales(); }
  void choose_dense_columns(Selection);
  // Both write the rows' part of the dense block, and return the rest of their entries.
  SparseMatrix split_entries(Selection, const Matrix& dense, cpu::Scratch&) const;
  SparseMatrix split_table(Selection, const Matrix& dense, cpu::Scratch&) const;
  Tile split(const Sample&, Range, cpu::Scratch&) const;
  void add_dense(const Tile&, Sums&, cpu::Scratch&) const;
  void add_pairs(const Tile&, double* pairs, const Worker& owner) const;

  Rows rows_;
  std::vector<Index> slots_;  // each column's place in the dense block, or -1
  Index inputs_ = 0;          // of that block: all but the targets
  Index width_ = 0;           // with the targets and any padding
  Sums sums_;
};

}  // namespace fastlin
