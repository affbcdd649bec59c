#include "solve/sparse_products.hpp"

#include <algorithm>
#include <span>

#include "core/dispatch.hpp"
#include "cpu/host.hpp"
#include "cpu/threads.hpp"
#include "solve/vectors.hpp"

namespace fastlin {
namespace {

constexpr Index kTileRows = 128;

}  // namespace

struct SparseProducts::Tile {
  SparseMatrix sparse;
  Matrix dense;
  const double* weights;
};

SparseProducts::SparseProducts(const Rows& rows, const Sample& sample, Poll poll) : rows_(rows) {
  choose_dense_columns(sample.rows);
  const Index n = rows.features, count = sample.rows.count;
  const double cycles = (rows.entries + 2) * (rows.entries + rows.targets.cols + 22);
  const Index size = max<Index>(Index(1e8 / cycles), 16);
  // Each worker has pairs of its own if they are small. Otherwise each owns some rows of the one
  // matrix, and reads all of the data.
  const bool own_pairs = n * n <= min<double>(1 << 19, count * cycles / 16);
  const bool shares = own_pairs || rows.entries >= 30;
  std::vector<Sums> parts(shares ? cpu::threads_for(min(size, count) * cycles) : 1);
  for (Sums& part : parts) {
    part.pairs.resize(own_pairs || &part == &parts[0] ? n * n : 0);
    part.by_dense.resize((n + inputs_) * width_);
    part.target_squares.resize(rows.targets.cols);
  }

  for (Index first = 0; first < count; first += size) {
    cpu::run_team(int(parts.size()), [&](const Worker& worker) {
      const Index length = min(size, count - first);
      const Range mine = worker.share(length, kTileRows),
                  read = own_pairs ? mine : Range{0, length};
      for (Index begin = read.begin; begin < read.end; begin += kTileRows) {
        cpu::Scratch scratch;
        const Tile tile =
            split(sample, {first + begin, first + min(begin + kTileRows, read.end)}, scratch);
        if (mine.begin <= begin && begin < mine.end) add_dense(tile, parts[worker.index], scratch);
        add_pairs(tile, parts[own_pairs ? worker.index : 0].pairs.data(),
                  own_pairs ? Worker{} : worker);
      }
    });
    poll();
  }
  sums_ = std::move(parts[0]);
  for (const Sums& part : std::span(parts).subspan(1)) {
    for (const auto field : {&Sums::pairs, &Sums::by_dense, &Sums::target_squares})
      add_scaled((sums_.*field).data(), 1.0, (part.*field).data(), std::ssize(part.*field));
  }
}

// For a table, the dense columns are its numbers. Otherwise they are those that most of the first
// rows store: the choice affects only the speed.
void SparseProducts::choose_dense_columns(Selection rows) {
  slots_.resize(rows_.features);
  if (reads_codes()) {
    const CodedRows& table = *rows_.x.table();
    std::ranges::fill(slots_, -1);
    for (; inputs_ < table.numbers.cols; ++inputs_) slots_[table.places[inputs_]] = inputs_;
  } else {
    cpu::Scratch scratch;
    const auto tile = rows_.x.stage(rows.window(0, kTileRows), scratch);
    for (Index e = 0; e < tile.starts[tile.rows]; ++e) ++slots_[tile.columns[e]];
    for (Index& slot : slots_) slot = 4 * slot > 3 * tile.rows ? inputs_++ : -1;
  }
  for (Index k = 0; k <= rows_.targets.cols; ++k) slots_.push_back(inputs_ + k);
  width_ = round_up(++inputs_ + rows_.targets.cols, 4);
}

SparseMatrix SparseProducts::split_entries(Selection rows, const Matrix& dense,
                                           cpu::Scratch& scratch) const {
  const auto whole = rows_.x.stage(rows, scratch);
  Index* const starts = scratch.take<Index>(rows.count + 1);
  Index* const columns = scratch.take<Index>(whole.starts[rows.count]);
  double* const values = scratch.take<double>(whole.starts[rows.count]);
  const Index* const slots = slots_.data();
  Index kept = starts[0] = 0;
  for (Index i = 0; i < rows.count; starts[++i] = kept) {
    whole.for_each(i, [&, row = dense.at<double>(i)](Index column, double value) {
      if (const Index slot = slots[column]; slot >= 0) {
        row[slot] = value;
      } else {
        columns[kept] = column;
        values[kept++] = value;
      }
    });
  }
  return {values, columns, starts, DType::int64, rows.count, rows_.features, kept};
}

SparseMatrix SparseProducts::split_table(Selection rows, const Matrix& dense,
                                         cpu::Scratch& scratch) const {
  return with_float(rows_.x.table()->numbers.dtype, [&]<class S>() -> SparseMatrix {
    const auto tile = rows_.x.coded<S>(rows);
    const Index count = tile.code_count;
    Index* const starts = scratch.take<Index>(rows.count + 1);
    Index* const columns = scratch.take<Index>(rows.count * count);
    double *const values = scratch.take<double>(rows.count * count), *const scales =
                                                                         scratch.take<double>(
                                                                             tile.number_count);
    const double* const scale = rows_.x.scale();
    for (Index j = 0; j < tile.number_count; ++j) scales[j] = scale[tile.places[j]];
    tile.prefetch();
    for (Index i = 0; i < rows.count; ++i) {
      const S* numbers = tile.numbers(i);
      const std::int32_t* codes = tile.codes(i);
      double* __restrict row = dense.at<double>(i);
      for (Index j = 0; j < tile.number_count; ++j)
        row[j] = (numbers[j] - tile.centres[j]) * scales[j];
      for (Index j = 0; j < count; ++j)
        columns[i * count + j] = codes[j], values[i * count + j] = scale[codes[j]];
    }
    for (Index i = 0; i <= rows.count; ++i) starts[i] = i * count;
    return {values, columns, starts, DType::int64, rows.count, rows_.features, rows.count * count};
  });
}

auto SparseProducts::split(const Sample& sample, Range part, cpu::Scratch& scratch) const -> Tile {
  const Selection rows = sample.rows.part(part);
  const Matrix dense = Matrix::packed(scratch.zeros<double>(rows.count * width_), DType::float64,
                                      rows.count, width_);
  const SparseMatrix sparse =
      reads_codes() ? split_table(rows, dense, scratch) : split_entries(rows, dense, scratch);
  for (Index i = 0; i < rows.count; ++i) *dense.at<double>(i, inputs_ - 1) = 1;
  if (const Index targets = rows_.targets.cols) {
    cpu::device().gather(
        {rows_.targets, rows, rows_.target_units, dense.col_range({inputs_, inputs_ + targets})});
  }

  double* const weights = scratch.take<double>(rows.count);
  std::fill_n(weights, rows.count, 1);
  if (sample.weights) {
    with_float(sample.weights.dtype, [&]<class T>() {
      std::copy_n(sample.weights.at<T>(part.begin), rows.count, weights);
    });
  }
  return {sparse, dense, weights};
}

void SparseProducts::add_dense(const Tile& tile, Sums& sums, cpu::Scratch& scratch) const {
  const Index rows = tile.dense.rows, n = rows_.features, width = width_;
  const Matrix weighted =
      Matrix::packed(scratch.zeros<double>(rows * width), DType::float64, rows, width);
  for (Index i = 0; i < rows; ++i) {
    const double* row = tile.dense.at<double>(i);
    add_scaled(weighted.at<double>(i), tile.weights[i], row, width);
    for (Index k = 0; k < rows_.targets.cols; ++k)
      sums.target_squares[k] += tile.weights[i] * row[inputs_ + k] * row[inputs_ + k];
  }
  const Matrix products = Matrix::packed(sums.by_dense.data(), DType::float64, n + inputs_, width);
  cpu::device().sparse_backward({.x = tile.sparse,
                                 .rows = Selection::all(rows),
                                 .parameters = products.row_range({0, n}),
                                 .outputs = weighted,
                                 .accumulate = true});
  cpu::device().matmul({tile.dense.col_range({0, inputs_}).transposed(), weighted,
                        products.row_range({n, n + inputs_}), true});
}

void SparseProducts::add_pairs(const Tile& tile, double* pairs, const Worker& owner) const {
  const auto *starts = static_cast<const Index*>(tile.sparse.offsets),
             *columns = static_cast<const Index*>(tile.sparse.columns);
  const auto* values = static_cast<const double*>(tile.sparse.values);
  const Index n = rows_.features, rows = tile.sparse.rows;
  for (Index i = 0; i < rows; ++i) {
    for (Index e = starts[i], end = starts[i + 1]; e < end; ++e) {
      if (owner.count > 1 && columns[e] / 8 % owner.count != owner.index) continue;
      const double weighted = tile.weights[i] * values[e];
      double* const row = pairs + columns[e] * n;
#pragma GCC unroll 4
      for (Index other = e; other < end; ++other) row[columns[other]] += weighted * values[other];
    }
  }
}

}  // namespace fastlin
