// Looking at some of the rows, on the host.
#pragma once

#include <vector>

#include "core/ranks.hpp"
#include "engine/dataset.hpp"

namespace fastlin {

// About `share` of some rows: one from each of equal runs, so that sorted data is covered evenly.
// Beyond a half it is all of them.
class RowSample {
 public:
  RowSample(Selection all, double share);

  Selection rows() const { return order_.empty() ? all_ : Selection{order_.data(), 0, size()}; }
  Index size() const { return order_.empty() ? all_.count : std::ssize(order_); }
  // How many of all the rows each one stands for.
  double stands_for() const { return order_.empty() ? 1 : double(all_.count) / double(size()); }

  // Adds `certain`, sorted rows that stand for themselves alone, and returns how many of all the
  // rows each one of the sample then stands for.
  std::vector<double> include(const std::vector<Index>& certain);

 private:
  Selection all_;
  std::vector<Index> order_;
};

// The rows, sorted, whose curvature is too large a part of the total to be left to a sample: by
// their weight or, where the curvature grows with it, by their target.
std::vector<Index> heavy_rows(const Criterion&, const Dataset&);

// Each row's weight times `factor`.
template <class T>
std::vector<T> weights_of(const Dataset&, Selection rows, double factor = 1);

// A row of `width` targets for each row, with labels spelt out as a pointwise loss reads them.
template <class T>
std::vector<T> targets_of(const Dataset&, Selection rows, Index width);

// A row of the model's outputs for each row, with any offsets added.
template <class T>
std::vector<T> outputs_of(const Model&, Dataset&, Selection rows, Poll);

// Replaces the rows' outputs with the loss's second derivative along each, unweighted. Far out, a
// robust loss has none, but a step may well bring the row back within reach. It gets
// `outlier_share` of what iteratively reweighted least squares would give it.
template <class T>
void replace_with_curvatures(const Criterion&, const Dataset&, Selection rows, std::vector<T>&,
                             double outlier_share = 0.2);

// The median magnitude of the values, a row of them for each of `rows`, that have any weight. With
// `deviation` they are first centred on their median. Over several ranks it is the mean of theirs.
// If most values are 0 it is the median of the others times their share, which outliers cannot
// inflate either.
template <class T>
double typical_size(const std::vector<T>& values, const Dataset&, Selection rows, const Ranks&,
                    bool deviation = false);

}  // namespace fastlin
