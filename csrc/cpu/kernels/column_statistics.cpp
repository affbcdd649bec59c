// Each worker summarises its share of the rows, and the workers' summaries are merged in order.
#include "core/dispatch.hpp"
#include "core/summary.hpp"
#include "cpu/kernels/copy.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/simd_convert.hpp"
#include "cpu/kernels/simd_math.hpp"
#include "cpu/scratch.hpp"
#include "cpu/threads.hpp"

namespace fastlin::cpu::FASTLIN_ISA {
namespace {

FASTLIN_INLINE double weight_of(const Matrix& weights, Index row) {
  if (!weights) return 1;
  return weights.dtype == DType::float64 ? *weights.at<double>(row) : *weights.at<float>(row);
}

// Dense rows go a block at a time. Two sweeps over a block, the second about the mean that the
// first one found, are accurate in T however far a column is from zero; blocks merge in float64.
template <class T>
class DenseSummaries {
 public:
  static constexpr Index W = kWidth<T>, kBlockRows = 128;

  DenseSummaries(const Matrix& x, const Matrix& weights, Scratch& scratch)
      : x_(x),
        weights_(weights),
        in_place_(x.dtype == kDType<T> && x.has_contiguous_rows()),
        stride_(odd_lines(min(x.cols, kPanel), kDType<T>)),
        tile_(scratch.take<T>(in_place_ ? 0 : kBlockRows * stride_)),
        totals_(scratch.zeros<Total>(ceil_div(x.cols, W) * kParts)) {}

  void add(Selection rows) {
    for (Index begin = 0; begin < rows.count; begin += kBlockRows) {
      const Selection block = rows.window(begin, kBlockRows);
      for (Index j = 0; j < x_.cols; j += kPanel) {
        add_panel(block, rows.window(begin + kBlockRows, kBlockRows),
                  {j, min(j + kPanel, x_.cols)});
      }
    }
  }

  Summary<double> operator[](Index column) const {
    const Total& t = totals_[column / kWidth<double>];
    const Index i = column % kWidth<double>;
    return {t.weight[i],   t.mean[i],     t.squared_deviations[i], t.least[i],
            t.greatest[i], t.at_least[i], t.at_greatest[i]};
  }

 private:
  using V = Vec<T>;
  using Total = Summary<Vec<double>>;
  static constexpr Index kParts = W / kWidth<double>;
  static constexpr Index kPanel = 1024 / sizeof(T);  // columns: a block's panel stays in L2

  // Rows of non-zero weight. The weights are in units of a power of two that is above their total,
  // so that counts stay exact and sums cannot overflow.
  struct Block {
    const T* rows[kBlockRows];
    T weights[kBlockRows];
    Index count;
    double total, unit;
  };

  void add_panel(Selection rows, Selection next_rows, Range cols) {
    const Matrix source = x_.col_range(cols);
    const Matrix tile{tile_, kDType<T>, rows.count, cols.size(), stride_, 1};
    if (!in_place_) gather_rows<T>({source, rows, {}, tile});

    Block block;
    double weights[kBlockRows], total = 0;
    Index count = 0;
    for (Index i = 0; i < rows.count; ++i) {
      const T* row = in_place_ ? source.at<T>(rows[i]) : tile.at<T>(i);
      const double weight = weight_of(weights_, rows[i]);
      if (weight == 0) {
        notice_non_finite(row, cols);
        continue;
      }
      block.rows[count] = row;
      total += weights[count++] = weight;
    }
    if (count == 0) return;
    block.count = count;
    block.total = total;
    block.unit = 2 * bit_cast<double>(bit_cast<std::uint64_t>(total) & 0x7ff0000000000000);
    for (Index i = 0; i < count; ++i) block.weights[i] = T(weights[i] * (1 / block.unit));

    // The hardware cannot follow a sweep down the rows, so each sweep fetches its part of the next
    // panel: the one beside this, or else the first of the next rows.
    const bool last = cols.end == x_.cols;
    const Selection coming = last && next_rows.count > 0 ? next_rows : rows;
    const T* ahead[kBlockRows];
    for (Index i = 0; i < count; ++i) {
      ahead[i] =
          in_place_ ? x_.at<T>(coming[min(i, coming.count - 1)], last ? 0 : cols.end) : tile_;
    }
    for (Index j = 0; j < cols.size(); j += W) {
      Total* totals = totals_ + (cols.begin + j) / kWidth<double>;
      if (j + W <= cols.size()) {
        sweep(block, ahead, j, totals, [](const T* at) FASTLIN_LAMBDA { return load(at); });
      } else {
        sweep(block, ahead, j, totals,
              [&](const T* at) FASTLIN_LAMBDA { return load_first(at, cols.size() - j); });
      }
    }
  }

  template <class Load>
  static void sweep(const Block& block, const T* const* ahead, Index j, Total* totals, Load read) {
    V values[kBlockRows];
    V least = read(block.rows[0] + j), greatest = least, sum{}, other_sum{};
    for (Index i = 0; i < block.count; ++i) {
      const V x = values[i] = read(block.rows[i] + j);
      least = min(x, least);
      greatest = max(x, greatest);
      const V newest = other_sum + block.weights[i] * x;  // two chains hide the FMA's latency
      other_sum = sum;
      sum = newest;
    }

    // Deviations are in units of the range, or their squares could overflow or vanish.
    const V pivot = min(max((sum + other_sum) * T(block.unit / block.total), least), greatest);
    const V range =
        max(greatest * T(0.5) - least * T(0.5), broadcast(std::numeric_limits<T>::min()));
    const V shrink = T(1) / range;
    V first{}, second{}, at_least{}, at_greatest{};
    for (Index i = 0; i < block.count; ++i) {
      __builtin_prefetch(ahead[i] + j, 0, 2);
      const V x = values[i], weight = broadcast(block.weights[i]);
      const V deviation = (x - pivot) * shrink, weighted = weight * deviation;
      first += weighted;
      second += weighted * deviation;
      at_least = x == least ? at_least + weight : at_least;
      at_greatest = x == greatest ? at_greatest + weight : at_greatest;
    }

    FASTLIN_UNROLL
    for (Index part = 0; part < kParts; ++part) {
      // By a shuffle: to take a sum's address would keep it in memory through the loops above.
      const auto wide = [part](V value) FASTLIN_LAMBDA {
        if (part > 0) value = shuffle<[](int i) { return i ^ (W / 2); }>(value, value);
        return __builtin_convertvector(resized<VecLike<T, double>>(value), Vec<double>);
      };
      const Vec<double> offset = wide(first) * (block.unit / block.total);
      const Vec<double> spread = max(wide(second) - wide(first) * offset, Vec<double>{});
      totals[part].merge({broadcast(block.total), wide(pivot) + offset * wide(range),
                          spread * wide(range) * wide(range) * block.unit, wide(least),
                          wide(greatest), wide(at_least) * block.unit,
                          wide(at_greatest) * block.unit});
    }
  }

  void notice_non_finite(const T* row, Range cols) {
    for (Index j = 0; j < cols.size(); ++j) {
      if (row[j] - row[j] == 0) continue;
      const Index column = cols.begin + j;
      totals_[column / kWidth<double>].mean[column % kWidth<double>] = __builtin_nan("");
    }
  }

  Matrix x_, weights_;
  bool in_place_;
  Index stride_;
  T* tile_;
  Total* totals_;
};

// Sparse entries go one at a time, as float64 deviations from their column's first.
class SparseSummaries {
 public:
  SparseSummaries(Index cols, Scratch& scratch) : sums_(scratch.zeros<Sums>(cols)) {}

  template <class T, class I>
  void add(const SparseMatrix& x, const Matrix& weights, Selection rows) {
    const I *offsets = static_cast<const I*>(x.offsets),
            *columns = static_cast<const I*>(x.columns);
    const T* values = static_cast<const T*>(x.values);
    const Index last = offsets[x.rows] - 1;
    for (Index i = 0; i < rows.count; ++i) {
      const double weight = weight_of(weights, rows[i]);
      for (Index at = offsets[rows[i]], end = offsets[rows[i] + 1]; at < end; ++at) {
        __builtin_prefetch(sums_ + columns[min(at + 24, last)], 1);
        sums_[columns[at]].add(values[at], weight);
      }
    }
  }

  Summary<double> operator[](Index column) const {
    const Sums& s = sums_[column];
    const double offset = s.first / (s.weight > 0 ? s.weight : 1);
    return {s.weight,
            s.pivot + offset + (offset - offset),
            max(s.second - s.first * offset, 0.0),
            s.extremes[0],
            -s.extremes[1],
            s.at_extremes[0],
            s.at_extremes[1]};
  }

 private:
  using Pair = VectorOf<double, 2>::type;

  struct Sums {
    double weight, pivot, first, second;
    Pair extremes, at_extremes;  // the least of the values, and of their negations

    FASTLIN_INLINE void add(double value, double share) {
      if (share == 0) {
        first += value - value;
        return;
      }
      const Pair both{value, -value};
      const auto fresh = Pair{weight, weight} == 0;  // as a mask: a branch would be mispredicted
      extremes = fresh ? both : extremes;
      pivot = (fresh ? both : Pair{pivot, pivot})[0];
      const double deviation = value - pivot;
      weight += share;
      first += share * deviation;
      second += share * deviation * deviation;
      at_extremes =
          (both < extremes ? Pair{} : at_extremes) + (both <= extremes ? share - Pair{} : Pair{});
      extremes = min(extremes, both);
    }
  };

  Sums* sums_;
};

// Column j of `summaries` is a part of column j % table.cols.
template <class Summaries>
void merge_in_turn(const Worker& worker, const Summaries& summaries, Index cols,
                   const Matrix& table) {
  for (int turn = 0; turn < worker.count; ++turn) {
    const Range part = share(table.cols, (worker.index + turn) % worker.count, worker.count, 8);
    for (Index first = 0; first < cols; first += table.cols) {
      for (Index j = part.begin; j < part.end; ++j) merge_into(table, j, summaries[first + j]);
    }
    worker.wait();
  }
}

template <class T>
void dense_statistics(const Matrix& x, Selection rows, const Matrix& weights, const Matrix& table) {
  if (rows.count == 0) return;
  const double cycles = rows.count * (6.0 * ceil_div(x.cols, kWidth<T>) + 4);
  const Index threads = min<Index>(threads_for(cycles), ceil_div(rows.count, 128));
  run_team(static_cast<int>(threads), [&](const Worker& worker) {
    Scratch scratch;
    DenseSummaries<T> summaries(x, weights, scratch);
    summaries.add(rows.part(worker.share(rows.count)));
    merge_in_turn(worker, summaries, x.cols, table);
  });
}

// To fill the vectors, unweighted rows in order are read as a wider matrix: a `group` of short
// rows, or of one contiguous column's values, counts as one long row.
template <class T>
void dense_statistics(const ColumnStatistics& op) {
  constexpr Index W = kWidth<T>;
  const Matrix x = op.x.dense;
  const bool by_columns = x.row_stride == 1;
  const Index group = by_columns ? 4 * W : W;
  const bool joins = (by_columns || (x.cols < 4 * W && x.is_packed())) && !op.rows.order &&
                     !op.weights && op.rows.count >= 256 * W;
  const Index joined = joins ? op.rows.count / group : 0;
  const auto summarize_joined = [&](Range cols) {
    const void* first = x.row_range({op.rows.first, op.rows.first}).col_range(cols).data;
    dense_statistics<T>(Matrix::packed(first, x.dtype, joined, group * cols.size()),
                        Selection::all(joined), {}, op.statistics.col_range(cols));
  };
  if (joins && by_columns) {
    // With few columns, the threads share out each one's rows instead.
    const double cycles = x.cols < 4 * available_threads() ? 0 : 8.0 * op.rows.count * x.cols / W;
    parallel_for(x.cols, 1, cycles, [&](Range mine) {
      for (Index j = mine.begin; j < mine.end; ++j) summarize_joined({j, j + 1});
    });
  } else if (joins) {
    summarize_joined({0, x.cols});
  }
  dense_statistics<T>(x, op.rows.part({joined * group, op.rows.count}), op.weights, op.statistics);
}

void sparse_statistics(const ColumnStatistics& op) {
  const SparseMatrix& x = op.x.sparse;
  const double entries = static_cast<double>(x.nonzeros) * op.rows.count / x.rows;
  // A worker pays for a summary of every column.
  const int threads =
      min(threads_for(8 * entries), static_cast<int>(min(1 + entries / (4 * x.cols), 1e3)));
  run_team(threads, [&](const Worker& worker) {
    Scratch scratch;
    SparseSummaries summaries(x.cols, scratch);
    with_float(op.real, [&]<class T>() {
      with_index(x.index_type, [&]<class I>() {
        summaries.add<T, I>(x, op.weights, op.rows.part(worker.share(op.rows.count)));
      });
    });
    merge_in_turn(worker, summaries, x.cols, op.statistics);
  });
}

// A level's stored entries are all 1, so their total weight gives its whole summary.
struct LevelSummaries {
  double* weights;

  Summary<double> operator[](Index column) const {
    const double weight = weights[column], one = weight > 0;
    return {weight, one, 0, one, one, weight, weight};
  }
};

void coded_statistics(const ColumnStatistics& op) {
  const CodedRows& x = *op.x.sparse.coded;
  Scratch scratch;
  const Index count = x.numbers.cols, height = ColumnStatistics::kRows;
  const Matrix table =
      Matrix::packed(scratch.zeros<double>(height * count), DType::float64, height, count);
  if (count > 0) dense_statistics<double>({{x.numbers}, op.rows, op.weights, op.real, table});
  for (Index j = 0; j < count; ++j) merge_into(op.statistics, x.places[j], summary_of(table, j));

  const Index cols = op.x.cols(), codes = x.codes.cols;
  const double cycles = 3.0 * op.rows.count * codes;
  // A worker pays for a summary of every column.
  const int threads = min(threads_for(cycles), int(min(1 + cycles / (32 * cols), 1e3)));
  run_team(threads, [&](const Worker& worker) {
    Scratch own;
    const LevelSummaries levels{own.zeros<double>(cols)};
    const Selection rows = op.rows.part(worker.share(op.rows.count));
    for (Index i = 0; i < rows.count; ++i) {
      const double weight = weight_of(op.weights, rows[i]);
      const std::int32_t* row = x.codes.at<std::int32_t>(rows[i]);
      for (Index j = 0; j < codes; ++j) levels.weights[row[j]] += weight;
    }
    merge_in_turn(worker, levels, cols, op.statistics);
  });
}

}  // namespace

void column_statistics(const ColumnStatistics& op) {
  if (op.rows.count == 0 || op.x.cols() == 0) return;
  if (op.x.sparse) return op.x.sparse.coded ? coded_statistics(op) : sparse_statistics(op);
  const DType stored = op.x.dense.dtype;
  const bool fits_float32 = size_of(stored) < 4 || stored == DType::float32;
  if (fits_float32 && op.real == DType::float32) return dense_statistics<float>(op);
  dense_statistics<double>(op);
}

}  // namespace fastlin::cpu::FASTLIN_ISA
