#include "cpu/table.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/dispatch.hpp"
#include "cpu/threads.hpp"

namespace fastlin::cpu {
namespace {

// Columns are read a tile at a time, so that the rows being written stay in cache.
constexpr Index kTileRows = 128;
constexpr double kCyclesPerCell = 5;

// Calls visit(place within `rows`, cell).
template <class Visit>
FASTLIN_INLINE void for_each_cell(const TableColumn& column, Range rows, const Visit& visit) {
  const auto run = [&]<class C>(C) {
    const Index stride = column.stride, count = rows.size();
    const char* cell = column.cells + rows.begin * stride;
    // A tile is too short for the hardware to fetch the next one.
    for (Index at = 0; stride == sizeof(C) && at < min(count, kTileRows) * stride; at += 64)
      __builtin_prefetch(cell + count * stride + at);
    for (Index i = 0; i < count; ++i, cell += stride) visit(i, *reinterpret_cast<const C*>(cell));
  };
  switch (column.type) {
    using enum TableColumn::Cell;
    case int8:
      return run(std::int8_t{});
    case uint8:
      return run(std::uint8_t{});
    case int16:
      return run(std::int16_t{});
    case int32:
      return run(std::int32_t{});
    case int64:
      return run(std::int64_t{});
    case float32:
      return run(float{});
    case float64:
      return run(double{});
  }
}

// The last interval that starts at or below `x`, by a search with no branch to mispredict.
FASTLIN_INLINE Index interval_of(std::span<const double> knots, double x) {
  Index first = 0;
  for (Index count = knots.size() - 1; count > 1; count -= count / 2) {
    first += knots[first + count / 2] <= x ? count / 2 : 0;
  }
  return first;
}

// Calls emit(place within `rows`, term, value) for the column's entries, and returns its findings.
template <class Emit>
std::uint8_t for_each_entry(const TableColumn column, Range rows, const Emit emit) {
  if (column.category) {
    const auto terms = column.terms;
    for_each_cell(column, rows, [&](Index i, auto cell) {
      Index term = static_cast<Index>(cell);
      if (terms.data()) term = std::size_t(term + 1) < terms.size() ? terms[term + 1] : -1;
      if (term >= 0) emit(i, term, 1.0);
    });
    return 0;
  }

  std::uint8_t findings = 0;
  const auto for_each_number = [&](const auto& visit) {
    for_each_cell(column, rows, [&]<class C>(Index i, C cell) {
      const double x = static_cast<double>(cell);
      if (std::is_integral_v<C> || std::isfinite(x)) [[likely]] {
        return visit(i, x);
      }
      findings |= std::isnan(x) ? TableColumn::kGap : TableColumn::kInfinity;
      visit(i, column.fill);
      if (column.gap_term >= 0) emit(i, column.gap_term, 1.0);
    });
  };
  const auto knots = column.knots;
  const Index first = column.first_term;
  if (knots.empty() && column.keeps_zeros) {
    for_each_number([&](Index i, double x) { emit(i, first, x); });
  } else if (knots.empty()) {
    for_each_number([&](Index i, double x) {
      if (x != 0) emit(i, first, x);
    });
  } else if (knots.size() == 1) {
    for_each_number([&](Index i, double) { emit(i, first, 1.0); });
  } else if (knots.size() == 2) {
    for_each_number([&](Index i, double x) {
      if (x > knots[0]) emit(i, first, min((x - knots[0]) / (knots[1] - knots[0]), 1.0));
    });
  } else {
    for_each_number([&](Index i, double x) {
      const Index k = interval_of(knots, x);
      const double share = min(max((x - knots[k]) / (knots[k + 1] - knots[k]), 0.0), 1.0);
      emit(i, first + k, 1 - share);
      emit(i, first + k + 1, share);
    });
  }
  return findings;
}

// Calls body(rows) on every tile, on as many threads as pay.
template <class Body>
void for_each_tile(const Table& table, const Body& body) {
  const double cycles = kCyclesPerCell * table.rows * table.columns.size();
  if (table.rows == 0) return;
  parallel_for(table.rows, kTileRows, cycles, [&](Range mine) {
    for (Index begin = mine.begin; begin < mine.end; begin += kTileRows) {
      body(Range{begin, min(begin + kTileRows, mine.end)});
    }
  });
}

template <class Emit>
void for_each_entry(const Table& table, Range rows, const Emit& emit) {
  for (const TableColumn& column : table.columns) {
    if (const std::uint8_t found = for_each_entry(column, rows, emit)) {
      __atomic_fetch_or(column.findings, found, __ATOMIC_RELAXED);
    }
  }
}

}  // namespace

bool has_few_zeros(const TableColumn& column, Index rows) {
  const Range sample{0, min(rows, 8 * kTileRows)};
  Index zeros = 0;
  for_each_cell(column, sample, [&](Index, auto cell) { zeros += cell == 0; });
  return 3 * zeros < sample.size();
}

void Table::write_dense(const Matrix& out) const {
  with_float(out.dtype, [&]<class T>() {
    for_each_tile(*this, [&](Range tile) {
      T* first = out.at<T>(tile.begin);
      std::fill_n(first, tile.size() * out.cols, 0);
      for_each_entry(*this, tile, [first, width = out.cols](Index i, Index term, double value) {
        first[i * width + term] = static_cast<T>(value);
      });
    });
  });
}

void Table::write_codes(const Matrix& out) const {
  for_each_tile(*this, [&](Range tile) {
    std::fill_n(out.at<std::int32_t>(tile.begin), tile.size() * out.cols, 0);
    for (Index j = 0; j < out.cols; ++j) {
      for_each_entry(
          columns[j], tile,
          [to = out.at<std::int32_t>(tile.begin, j), width = out.cols](
              Index i, Index term, double) { to[i * width] = static_cast<std::int32_t>(term); });
    }
  });
}

Index Table::count_entries(const Matrix& offsets) const {
  return with_index(offsets.dtype, [&]<class I>() -> Index {
    I* ends = offsets.at<I>();
    ends[0] = 0;
    for_each_tile(*this, [&](Range tile) {
      std::int32_t counts[kTileRows] = {};
      for_each_entry(*this, tile, [&counts](Index i, Index, double) { ++counts[i]; });
      std::copy_n(counts, tile.size(), ends + 1 + tile.begin);
    });
    std::partial_sum(ends, ends + rows + 1, ends);
    return ends[rows];
  });
}

void Table::write_sparse(const Matrix& offsets, const Matrix& terms, const Matrix& values) const {
  with_index(offsets.dtype, [&]<class I>() {
    with_float(values.dtype, [&]<class T>() {
      for_each_tile(*this, [&](Range tile) {
        Index next[kTileRows];
        std::copy_n(offsets.at<I>(tile.begin), tile.size(), next);
        I* to_terms = terms.at<I>();
        T* to_values = values.at<T>();
        for_each_entry(*this, tile, [=, &next](Index i, Index term, double value) {
          const Index entry = next[i]++;
          to_terms[entry] = static_cast<I>(term);
          to_values[entry] = static_cast<T>(value);
        });
      });
    });
  });
}

NumberTally tally_numbers(const TableColumn& column, Index rows, const double* weights) {
  // Each block adds up differences from its first number that has weight. Blocks have a fixed
  // size, so the result does not depend on the threads.
  constexpr Index kBlockRows = 4096;
  std::vector<NumberTally> blocks(ceil_div(rows, kBlockRows));
  parallel_for(std::ssize(blocks), 1, 3.0 * rows, [&](Range mine) {
    for (Index b = mine.begin; b < mine.end; ++b) {
      const Range block{b * kBlockRows, min((b + 1) * kBlockRows, rows)};
      NumberTally tally;
      double moment = 0;
      for_each_cell(column, block, [&]<class C>(Index i, C cell) __attribute__((always_inline)) {
        const double x = static_cast<double>(cell), weight = weights ? weights[block.begin + i] : 1;
        if (!std::is_integral_v<C> && !std::isfinite(x)) [[unlikely]] {
          tally.gap_weight += weight;
          tally.has_infinity |= std::isinf(x);
          return;
        }
        if (tally.weight == 0) [[unlikely]] {
          tally.mean = x;
        }
        tally.weight += weight;
        moment += weight * (x - tally.mean);
      });
      tally.mean = tally.weight > 0 ? tally.mean + moment / tally.weight : 0;
      blocks[b] = tally;
    }
  });
  NumberTally all;
  for (const NumberTally& block : blocks) {
    all.weight += block.weight;
    all.gap_weight += block.gap_weight;
    all.has_infinity |= block.has_infinity;
    if (block.weight > 0) all.mean += (block.mean - all.mean) * (block.weight / all.weight);
  }
  return all;
}

void tally_codes(const TableColumn& column, Index rows, const double* weights,
                 std::span<double> totals) {
  // Rows take turns among several tallies, so that repeats of a level do not wait on one sum.
  constexpr Index kTallies = 8;
  const std::size_t size = totals.size(),
                    mask = rows > 8 * kTallies * Index(size) ? kTallies - 1 : 0;
  std::vector<double> tallies(size * (mask + 1));
  for_each_cell(column, {0, rows}, [=, to = tallies.data()](Index i, auto code) {
    const std::size_t place = static_cast<Index>(code) + 1;
    if (place < size) to[(i & mask) * size + place] += weights ? weights[i] : 1;
  });
  for (std::size_t i = 0; i < tallies.size(); ++i) totals[i % size] += tallies[i];
}

}  // namespace fastlin::cpu
