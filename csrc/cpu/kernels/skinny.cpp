#include "cpu/kernels/skinny.hpp"

#include "cpu/kernels/spans.hpp"

namespace fastlin::cpu::FASTLIN_ISA {
namespace {

// Two FMA units of latency 4 need 8 independent sums, and every operand that is used more than once
// needs a register beside them.
//   dots:     4 rows × 3 outputs + 3 + 1 = 16 registers, or 4 × 6 + 6 + 1 = 31
//   combine:  6 outputs × 2 vectors + 2 + 1 = 15, or 6 × 4 + 4 + 1 = 29
constexpr int kDotOutputs = kRegisters >= 32 ? 6 : 3;
constexpr int kCombineOutputs = 6;
constexpr int combine_vectors(Index outputs) { return kRegisters >= 32 || outputs <= 2 ? 4 : 2; }

// A small tile has too few sums to hide the FMA's latency, so it keeps several sets of them.
constexpr int sets_of_sums(Index sums) { return sums <= 2 ? 4 : sums == 3 ? 2 : 1; }

// With few outputs an iteration is short but consumes as many bytes, so it has to fetch more.
constexpr int ticks_per_iteration(Index outputs) {
  return max(1, kVectorBytes / (outputs <= kDotOutputs / 3 ? 16 : 32));
}

// Outputs are taken in groups of near-equal size: 10 is 5 + 5, since 6 + 4 has a slower tile.
template <int Most, class Body>
FASTLIN_INLINE void for_each_group(Index outputs, const Body& body) {
  Index groups = ceil_div(outputs, Most);
  for (Index first = 0; first < outputs; --groups) {
    const Index size = groups == 1
                           ? outputs - first
                           : Index(unsigned(outputs - first + groups - 1) / unsigned(groups));
    body(first, size);
    first += size;
  }
}

template <class T>
using Quad = typename VectorOf<T, 4>::type;

// The sums of the lanes of four vectors.
template <class T>
FASTLIN_INLINE Quad<T> sum_each(Vec<T> a, Vec<T> b, Vec<T> c, Vec<T> d) {
  a = add_pairs(a, b);
  c = add_pairs(c, d);
  if constexpr (kWidth<T> == 2) {
    return __builtin_shufflevector(a, c, 0, 1, 2, 3);
  } else {
    exchange<2>(a, c);
    a += c;
    if constexpr (kWidth<T> == 16) a += shuffle<[](int i) { return i ^ 8; }>(a, a);
    if constexpr (kWidth<T> >= 8) a += shuffle<[](int i) { return i ^ 4; }>(a, a);
    return __builtin_shufflevector(a, a, 0, 1, 2, 3);
  }
}

template <class T, int Outputs>
__attribute__((noinline)) void dot_tiles(const T* weights, Index weight_stride,
                                         const RowList<T>& list, Index first, T* out,
                                         Index out_stride, Lookahead& shared_lookahead) {
  constexpr Index W = kWidth<T>;
  Lookahead lookahead = shared_lookahead;
  // A vector copy would stall on the scalar stores.
  const RowList<T> x{list.rows, list.count, list.width};
  const Index whole = x.width / W * W;
  for (Index i = 0; i < x.count; i += kDotRows) {
    const T* rows[kDotRows];
    FASTLIN_UNROLL
    for (int r = 0; r < kDotRows; ++r) rows[r] = x[i + r] + first;
    Vec<T> sums[Outputs][kDotRows] = {};
    const auto multiply = [&](const auto& fetch) FASTLIN_LAMBDA {
      Vec<T> w[Outputs];
      FASTLIN_UNROLL
      for (int c = 0; c < Outputs; ++c) w[c] = in_register(fetch(weights + c * weight_stride));
      FASTLIN_UNROLL
      for (int r = 0; r < kDotRows; ++r) {
        const Vec<T> value = in_register(fetch(rows[r]));
        FASTLIN_UNROLL
        for (int c = 0; c < Outputs; ++c) sums[c][r] += w[c] * value;
      }
      lookahead.tick<ticks_per_iteration(Outputs)>();
    };
    // The ragged end goes first, while its mask has a register to spare.
    if (whole < x.width) {
      multiply([&](const T* row)
                   FASTLIN_LAMBDA { return load_first(row + whole, x.width - whole); });
    }
    for (Index j = 0; j < whole; j += W) {
      multiply([&](const T* row) FASTLIN_LAMBDA { return load(row + j); });
    }
    FASTLIN_UNROLL
    for (int c = 0; c < Outputs; ++c) {
      T* target = out + c * out_stride + i;
      Quad<T> total = sum_each<T>(sums[c][0], sums[c][1], sums[c][2], sums[c][3]);
      if (first > 0) total += load_bytes<Quad<T>>(target);
      __builtin_memcpy(target, &total, sizeof(total));
    }
  }
  shared_lookahead = lookahead;
}

template <class T>
struct Combination {
  const T* factors;
  Index output_stride, row_stride;  // of the factors
  RowList<T> x;
  T* out;
  Index out_stride;
  T gain, decay;
};

// Columns [first, first + Vectors × W), or with Ragged as many of one vector's as there are.
template <class T, int Outputs, int Vectors, bool Ragged>
FASTLIN_INLINE void combine_tile(const Combination<T>& job, Index first, Lookahead& lookahead) {
  constexpr Index W = kWidth<T>;
  const Index count = min(W, job.x.width - first);
  const Index output_stride = job.output_stride, row_stride = job.row_stride;
  constexpr int kSets = sets_of_sums(Outputs * Vectors);
  Vec<T> sets[kSets][Outputs][Vectors] = {};
  const T* factors = job.factors;
  const void *const *next = job.x.rows, *const *end = next + job.x.count;
  const auto add_row = [&](int set) FASTLIN_LAMBDA {
    const T* row = in_scalar_register(static_cast<const T*>(*next++) + first);
    Vec<T> values[Vectors];
    FASTLIN_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      values[v] = Ragged ? load_first(row, count) : in_register(load(row + v * W));
    }
    FASTLIN_UNROLL
    for (int c = 0; c < Outputs; ++c) {
      const Vec<T> factor = broadcast(factors[c * output_stride]);
      FASTLIN_UNROLL
      for (int v = 0; v < Vectors; ++v) sets[set][c][v] += factor * values[v];
    }
    factors += row_stride;
    if (set == 0) lookahead.tick<Ragged ? 1 : ticks_per_iteration(Outputs)>();
  };
  while (kSets > 1 && end - next >= kSets) {
    // GCC 12 would leave a loop rolled, and the sums in memory.
    [&]<int... Set>(std::integer_sequence<int, Set...>)
        FASTLIN_LAMBDA { (add_row(Set), ...); }(std::make_integer_sequence<int, kSets>{});
  }
  while (next != end) add_row(0);

  const T gain = job.gain, decay = job.decay;
  const bool replaces = decay == 1;
  FASTLIN_UNROLL
  for (int c = 0; c < Outputs; ++c) {
    T* target = job.out + c * job.out_stride + first;
    FASTLIN_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      Vec<T> sum = sets[0][c][v];
      FASTLIN_UNROLL
      for (int set = 1; set < kSets; ++set) sum += sets[set][c][v];
      const Vec<T> old = replaces ? Vec<T>{} : load(target + v * W);
      // Zero times an infinite sum would make it NaN.
      store(target + v * W, old + (decay == 0 ? gain * sum : gain * sum - decay * old));
    }
  }
}

template <class T, int Outputs, int Vectors, bool Ragged>
__attribute__((noinline)) void combine_tiles(const Combination<T>& job, Range cols,
                                             Lookahead& shared_lookahead) {
  Lookahead lookahead = shared_lookahead;
  for (Index j = cols.begin; j < cols.end; j += Vectors * kWidth<T>)
    combine_tile<T, Outputs, Vectors, Ragged>(job, j, lookahead);
  shared_lookahead = lookahead;
}

template <class T, int Outputs, int Rows>
void stream_tile(const Matrix factors, const Matrix x, const Matrix out, bool accumulate) {
  Vec<T> gains[Outputs][Rows];
  FASTLIN_UNROLL
  for (int i = 0; i < Outputs * Rows; ++i)
    gains[i / Rows][i % Rows] = broadcast(*factors.at<T>(i / Rows, i % Rows));
  for_vectors<T>({0, x.cols}, [&](auto slot) FASTLIN_LAMBDA {
    Vec<T> sums[Outputs] = {};
    FASTLIN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vec<T> value = slot.read(x.at<T>(r));
      FASTLIN_UNROLL
      for (int c = 0; c < Outputs; ++c) sums[c] += gains[c][r] * value;
    }
    FASTLIN_UNROLL
    for (int c = 0; c < Outputs; ++c)
      slot.write(out.at<T>(c), accumulate ? sums[c] + slot.read(out.at<T>(c)) : sums[c]);
  });
}

}  // namespace

template <class T>
void stream_rows(const Matrix& factors, const Matrix& x, const Matrix& out) {
  constexpr int kMostRows = 6;
  for_each_group<kMostRows>(x.rows, [&](Index first, Index size) FASTLIN_LAMBDA {
    const Range rows{first, first + size};
    with_constant<kMostStreamedOutputs>(factors.rows, [&]<int Outputs>() FASTLIN_LAMBDA {
      with_constant<kMostRows>(size, [&]<int Rows>() FASTLIN_LAMBDA {
        stream_tile<T, Outputs, Rows>(factors.col_range(rows), x.row_range(rows), out, first > 0);
      });
    });
  });
}

void list_rows(const Matrix& from, Selection rows, const void** list) {
  const char* base = static_cast<const char*>(from.data);
  const Index stride = from.row_stride * size_of(from.dtype);
  Index i = 0;
  if (rows.order) {
    for (const Index* order = rows.order + rows.first; i < rows.count; ++i)
      list[i] = base + order[i] * stride;
  } else {
    using Addresses = typename VectorOf<Index, kDotRows>::type;
    Addresses next = reinterpret_cast<Index>(base) + (iota<Addresses>() + rows.first) * stride;
    for (; i + kDotRows <= rows.count; i += kDotRows, next += kDotRows * stride) {
      __builtin_memcpy(list + i, &next, sizeof(next));
    }
    for (; i < rows.count; ++i) list[i] = base + (rows.first + i) * stride;
  }
  for (; i % kDotRows != 0; ++i) list[i] = list[0];
}

Index chunk_rows(Index row_bytes) {
  // A fifth of L2: with small pages, a physically indexed cache overflows long before it is full.
  constexpr Index kChunkBytes = kL2Bytes * 13 / 64;
  const Index fewest = 16 * row_bytes < kChunkBytes ? 32 : 16;
  return min<Index>(max(kChunkBytes / row_bytes / 16 * 16, fewest), 256);
}

template <class T>
void dot_rows(const Matrix& weights, const RowList<T>& x, const Matrix& out, Lookahead& lookahead) {
  // L1 holds a block of the features' weights, and a few rows while each group of outputs has its
  // turn. If that block would be so short that adding up the lanes outweighs it, the weights come
  // from L2 instead.
  constexpr Index W = kWidth<T>, kWeightBytes = kL1Bytes * 7 / 12, kRowBytes = kL1Bytes * 13 / 48;
  const Index outputs = weights.rows;
  const Index fitting = kWeightBytes / sizeof(T) / outputs;
  const Index most = fitting >= 40 * W ? fitting : 128 * W;
  const Index block =
      x.width <= most ? x.width : round_up(ceil_div(x.width, ceil_div(x.width, most)), W);
  const Index together = outputs <= kDotOutputs
                             ? x.count
                             : max<Index>(kRowBytes / sizeof(T) / block / kDotRows, 1) * kDotRows;

  for (Index first = 0; first < x.width; first += block) {
    for (Index i = 0; i < x.count; i += together) {
      const RowList<T> part{x.rows + i, min(together, x.count - i), min(block, x.width - first)};
      for_each_group<kDotOutputs>(outputs, [&](Index output, Index size) FASTLIN_LAMBDA {
        with_constant<kDotOutputs>(size, [&]<int Outputs>() FASTLIN_LAMBDA {
          dot_tiles<T, Outputs>(weights.at<T>(output, first), weights.row_stride, part, first,
                                out.at<T>(output, i), out.row_stride, lookahead);
        });
      });
    }
  }
}

template <class T>
void combine_rows(const Matrix& factors, const RowList<T>& x, const Matrix& out, T gain, T decay,
                  Lookahead& lookahead) {
  constexpr Index W = kWidth<T>;
  // Every group of outputs visits a strip of the rows before the next strip enters L1.
  const Index width =
      factors.rows <= kCombineOutputs ? x.width : 4 * W * max<Index>(64 / (x.count + 1), 1);
  for (Index strip = 0; strip < x.width; strip += width) {
    const Index end = min(strip + width, x.width);
    for_each_group<kCombineOutputs>(factors.rows, [&](Index output, Index size) FASTLIN_LAMBDA {
      const Combination<T> job{factors.at<T>(output),
                               factors.row_stride,
                               factors.col_stride,
                               x,
                               out.at<T>(output),
                               out.row_stride,
                               gain,
                               decay};
      with_constant<kCombineOutputs>(size, [&]<int Outputs>() FASTLIN_LAMBDA {
        constexpr int kVectors = combine_vectors(Outputs);
        const Index whole = end - (end - strip) % (kVectors * W);
        combine_tiles<T, Outputs, kVectors, false>(job, {strip, whole}, lookahead);
        if (whole < end) combine_tiles<T, Outputs, 1, true>(job, {whole, end}, lookahead);
      });
    });
  }
}

template <class T>
Index dot_ticks(Index outputs, Index rows, Index width) {
  return ceil_div(outputs, kDotOutputs) * ticks_per_iteration(outputs) * ceil_div(rows, kDotRows) *
         ceil_div(width, kWidth<T>);
}

template <class T>
Index combine_ticks(Index outputs, Index rows, Index width) {
  const Index tile = combine_vectors(outputs) * kWidth<T>;
  return ceil_div(outputs, kCombineOutputs) *
         (rows * (width / tile) * ticks_per_iteration(outputs) +
          rows / sets_of_sums(outputs) * ceil_div(width % tile, kWidth<T>));
}

#define FASTLIN_INSTANTIATE(T)                                                                   \
  template void dot_rows(const Matrix&, const RowList<T>&, const Matrix&, Lookahead&);           \
  template void combine_rows(const Matrix&, const RowList<T>&, const Matrix&, T, T, Lookahead&); \
  template void stream_rows<T>(const Matrix&, const Matrix&, const Matrix&);                     \
  template Index dot_ticks<T>(Index, Index, Index);                                              \
  template Index combine_ticks<T>(Index, Index, Index);
FASTLIN_INSTANTIATE(float)
FASTLIN_INSTANTIATE(double)

}  // namespace fastlin::cpu::FASTLIN_ISA
