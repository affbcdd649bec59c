// The product for a c narrower than a vector or two, whose spare lanes `gemm` would waste. Here
// each 16-byte segment of a vector belongs to one column of c, and its lanes to successive steps of
// the inner dimension. A row of a is read by broadcasting segments, and needs no packing.
#include "cpu/kernels/copy.hpp"
#include "cpu/kernels/gemm.hpp"

namespace fastlin::cpu::FASTLIN_ISA {
namespace {

constexpr Index kBlockBytes = cost::kStaysInL2 / 2;  // for b, and as much for rows of a and c
constexpr Index kAnyTile = 24;                       // rows that every height of tile divides

// A panel's segments, summed, fit one vector.
template <class T>
constexpr int kMostVectors = min(kSegment<T>, kRegisters >= 32 ? 4 : 3);

// Segment s of the panel's vector v holds column s × Vectors + v.
template <class T, int Vectors>
void pack_panel(const Matrix b, T* to) {
  constexpr int G = kSegment<T>;
  for (Index k = 0; k < b.rows; k += G, to += Vectors * kWidth<T>) {
    Vec<T> rows[G];
    FASTLIN_UNROLL
    for (int g = 0; g < G; ++g) {
      const Vec<T> row = k + g < b.rows ? load_first(b.at<T>(k + g), b.cols) : Vec<T>{};
      rows[g] = shuffle<[](int i) { return i / G * Vectors + i % G; }>(row, row);
    }
    transpose<T>(rows);
    FASTLIN_UNROLL
    for (int v = 0; v < Vectors; ++v) store(to + v * kWidth<T>, rows[v]);
  }
}

// A row of c, from its sums in a panel's layout.
template <class T, int Vectors>
FASTLIN_INLINE Vec<T> add_segments(const Vec<T> (&sums)[Vectors]) {
  constexpr int G = kSegment<T>;
  const auto pair = [&](int v) FASTLIN_LAMBDA {
    return add_pairs(sums[min(v, Vectors - 1)], sums[min(v + 1, Vectors - 1)]);
  };
  Vec<T> total = pair(0);
  if constexpr (G == 4) {
    Vec<T> other = Vectors > 2 ? pair(2) : total;
    exchange<2>(total, other);
    total += other;
  }
  return shuffle<[](int i) { return (i / Vectors * G + i % Vectors) % kWidth<T>; }>(total, total);
}

template <class T, int Vectors>
__attribute__((noinline)) void multiply_panel(const Matrix a, const T* panel, const Matrix c,
                                              bool accumulate, bool far) {
  constexpr Index G = kSegment<T>, W = kWidth<T>;
  constexpr int kRows = min(8, (kRegisters - 1) / Vectors - 1);  // and b's vectors, and a broadcast
  const Index whole = a.cols / G * G;
  for (Index i = 0; i < c.rows; i += kRows) {
    const T* rows[kRows] = {a.at<T>(i)};
    FASTLIN_UNROLL
    for (int r = 1; r < kRows; ++r) rows[r] = rows[r - 1] + (i + r < c.rows ? a.row_stride : 0);
    for (int r = 0; far && r < kRows; ++r)
      prefetch_to_l2(rows[r] + kRows * a.row_stride, a.cols * sizeof(T));
    Vec<T> sums[kRows][Vectors] = {};
    const auto multiply = [&](Index k, const auto& fetch) FASTLIN_LAMBDA {
      Vec<T> values[Vectors];
      FASTLIN_UNROLL
      for (int v = 0; v < Vectors; ++v)
        values[v] = in_register(load(panel + k * (Vectors * W / G) + v * W));
      FASTLIN_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Vec<T> factors = fetch(rows[r] + k);
        FASTLIN_UNROLL
        for (int v = 0; v < Vectors; ++v) sums[r][v] += factors * values[v];
      }
    };
    if (whole < a.cols) {
      multiply(whole,
               [&](const T* from) FASTLIN_LAMBDA { return broadcast_first(from, a.cols - whole); });
    }
    for (Index k = 0; k < whole; k += G)
      multiply(k, [](const T* from) FASTLIN_LAMBDA { return broadcast_segment(from); });

    FASTLIN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      if (i + r >= c.rows) break;
      T* const row = c.at<T>(i + r);
      const Vec<T> total = add_segments<T>(sums[r]);
      store_first(row, accumulate ? total + load_first(row, c.cols) : total, c.cols);
    }
  }
}

// Calls body.template operator()<Vectors>(cols) for each of the fewest, evenest panels.
template <class T, class Body>
FASTLIN_INLINE void for_each_panel(Index cols, const Body& body) {
  const Index panels = ceil_div(cols, kMostVectors<T> * kSegments);
  for (Index p = 0; p < panels; ++p) {
    const Range mine = share(cols, p, panels, kSegments);
    with_constant<kMostVectors<T>>(ceil_div(mine.size(), kSegments),
                                   [&]<int Vectors>()
                                       FASTLIN_LAMBDA { body.template operator()<Vectors>(mine); });
  }
}

}  // namespace

template <class T>
void gemm_narrow(const Matmul& op) {
  const Index m = op.c.rows, n = op.c.cols, k = op.a.cols, width = round_up(n, kSegments);
  const Index depth = min(round_up(k, kSegment<T>), round_up(kBlockBytes / sizeof(T) / width, 16));
  const Index height = round_up(kBlockBytes / sizeof(T) / (depth + n) + 1, kAnyTile);
  // The hardware's own prefetching loses track of several short rows that are read side by side.
  const bool far = is_in_memory<T>(op.a) && k * sizeof(T) <= 1024;
  Scratch scratch;
  T* const panels = scratch.take<T>(depth * width);
  T* const turned = op.b.has_contiguous_rows() ? nullptr : scratch.take<T>(depth * n);

  for (Index p = 0; p < k; p += depth) {
    const Range inner{p, min(p + depth, k)};
    Matrix b = op.b.row_range(inner);
    if (turned) {
      b = Matrix::packed(turned, b.dtype, b.rows, n);
      copy<T>(op.b.row_range(inner), b);
    }
    for_each_panel<T>(n, [&]<int Vectors>(Range cols) {
      pack_panel<T, Vectors>(b.col_range(cols), panels + cols.begin * depth);
    });
    // Some rows of a and c stay cached while each panel has its turn.
    for (Index i = 0; i < m; i += height) {
      const Matmul band = block_of(op, {i, min(i + height, m)}, {0, n});
      for_each_panel<T>(n, [&]<int Vectors>(Range cols) {
        multiply_panel<T, Vectors>(band.a.col_range(inner), panels + cols.begin * depth,
                                   band.c.col_range(cols), op.accumulate || p > 0,
                                   far && cols.begin == 0);
      });
      if (inner.end == k) finish<T>(band);
    }
  }
}

template void gemm_narrow<float>(const Matmul&);
template void gemm_narrow<double>(const Matmul&);

}  // namespace fastlin::cpu::FASTLIN_ISA
