#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "cpu/denormals.hpp"
#include "cpu/dual_steps.hpp"
#include "cpu/host.hpp"
#include "cpu/threads.hpp"
#include "solve/design.hpp"
#include "solve/samples.hpp"

namespace fastlin {

// Takes the steps of dual coordinate ascent on dense or sparse rows. It computes in T, and the
// model in Real.
template <class T, class Real>
class DualSweeper {
 public:
  // `rounded` holds the `units` as Real.
  DualSweeper(Dataset& data, const Scaling& units, Standardizer rounded, Poll poll)
      : data_(data), design_(Design::of(data_, {kDType<Real>, units})) {
    if (data_.features().sparse) copy_sparse_rows(rounded, poll);
  }

  double typical_squared_length(Poll poll) const {
    const RowSample sample(data_.rows(), 256.0 / data_.rows().count);
    std::vector<Real> lengths(sample.size());
    design_->squared_norms(sample.rows(),
                           Matrix::packed(lengths.data(), kDType<Real>, sample.size()), poll);
    return typical_size(lengths, data_, sample.rows(), {});
  }

  // Fills in the rest of `steps`, a tile of the rows at a time.
  void sweep(cpu::DualSteps<T> steps, std::span<const Index> order, Poll poll) const {
    const Index width = steps.weights.cols, count = std::ssize(order);
    const bool sparse = !starts_.empty();
    // A taller tile runs the products faster, and adds its Gram matrix to their cost.
    const Index height = sparse ? 64 : width < 256 ? 48 : 96;
    cpu::Scratch scratch;
    const Matrix outputs = matrix<T>(height, width, scratch);
    Index* const stored = scratch.take<Index>(height);
    steps.sparse = {0, starts_.data(), columns_.data(), values_.data()};
    cpu::keep_team(sparse ? 0 : height * steps.weights.size() / 16.0, [&] {
      for (Index first = 0; first < count; first += height) {
        const Selection tile{stored, 0, min(height, count - first)};
        steps.order = &order[first], steps.outputs = outputs.row_range({0, tile.count});
        for (Index i = 0; i < tile.count; ++i) stored[i] = data_.rows()[steps.order[i]];
        load_offsets(tile, steps.outputs);
        sparse ? take(steps) : take_dense(steps, tile, poll);
        poll();
      }
    });
  }

 private:
  template <class V>
  static Matrix matrix(Index rows, Index cols, cpu::Scratch& scratch) {
    return Matrix::packed(scratch.take<V>(rows * cols), kDType<V>, rows, cols);
  }

  // Scaled once, rather than at each of a row's visits.
  void copy_sparse_rows(Standardizer standardizer, Poll poll) {
    constexpr Index kTileRows = 128;
    const SparseMatrix& x = data_.features().sparse;
    cpu::Scratch scratch;
    const cpu::SparseRows<Real> rows(x, kDType<Real>, standardizer, scratch);
    starts_ = {0}, columns_.reserve(x.nonzeros), values_.reserve(x.nonzeros);
    for (Index first = 0; first < data_.rows().count; first += kTileRows) {
      cpu::Scratch staged;
      const auto tile = rows.stage(data_.rows().window(first, kTileRows), staged);
      for (Index i = 1; i <= tile.rows; ++i) starts_.push_back(starts_[first] + tile.starts[i]);
      columns_.insert(columns_.end(), tile.columns, tile.columns + tile.starts[tile.rows]);
      values_.insert(values_.end(), tile.values, tile.values + tile.starts[tile.rows]);
      poll();
    }
  }

  void load_offsets(Selection tile, const Matrix& outputs) const {
    const Matrix& offsets = data_.targets().offsets;
    std::fill_n(outputs.at<T>(), outputs.size(), 0);
    for (Index i = 0; offsets && i < tile.count; ++i) {
      cpu::device().convert({offsets.row_range({tile[i], tile[i] + 1}),
                             outputs.row_range({i, i + 1}).col_range({0, offsets.cols})});
    }
  }

  // The weights change once for all of the tile, by a matrix product. Meanwhile each step reaches
  // the later rows' outputs through their products with its row, which gives the same result.
  void take_dense(const cpu::DualSteps<T>& steps, Selection tile, Poll poll) const {
    constexpr Index kGroup = 12;
    cpu::Host& host = cpu::device();
    cpu::Scratch scratch;
    const Matrix &weights = steps.weights, &outputs = steps.outputs;
    const Matrix z = matrix<T>(tile.count, weights.rows, scratch);
    const Matrix loaded = std::is_same_v<T, Real> ? z : matrix<Real>(z.rows, z.cols, scratch);
    const Matrix gram = matrix<T>(tile.count, tile.count, scratch);
    design_->expand(tile, loaded, poll);
    if (loaded.data != z.data) host.convert({loaded, z});
    host.matmul({z, weights, outputs, true});
    host.matmul({z, z.transposed(), gram});
    for (Index first = 0; first < tile.count; first += kGroup) {
      const Range done{0, first}, group{first, min(first + kGroup, tile.count)};
      const Matrix products = gram.row_range(group);
      cpu::DualSteps<T> part = steps;
      part.order += first, part.outputs = outputs.row_range(group);
      part.gram = products.col_range(group);
      if (first > 0)
        host.matmul({products.col_range(done), outputs.row_range(done), part.outputs, true});
      take(part);
    }
    host.matmul({z.transposed(), outputs, weights, true});
  }

  static void take(const cpu::DualSteps<T>& steps) {
    const cpu::FlushDenormals flushing;
    cpu::device().dual_steps(steps);
  }

  Dataset& data_;
  std::unique_ptr<Design> design_;
  std::vector<std::int32_t> starts_, columns_;
  std::vector<T> values_;
};

}  // namespace fastlin
