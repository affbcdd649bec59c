// The general product, blocked after Goto and van de Geijn (2008) with the operands' roles swapped:
// a block of b is packed into L2, and six rows of a stay in L1 while they sweep it. Rows of a are
// read by broadcasts, so a row-major a needs no packing at all.
//
// The product type P says what a step of the inner dimension is: one real, or a pair of bfloat16.
#include "cpu/kernels/gemm.hpp"

#include "cpu/kernels/bf16_pairs.hpp"
#include "cpu/kernels/copy.hpp"
#include "cpu/kernels/simd_math.hpp"
#include "cpu/kernels/skinny.hpp"
#include "cpu/scratch.hpp"

namespace fastlin::cpu::FASTLIN_ISA {
namespace {

constexpr Index kBlockBytes = kL2Bytes / 2;
constexpr Index kMostDepth = 400;
// Rows of a column-major a that are packed together: three whole cache lines of float32.
constexpr Index kPackedRows = 8 * kTileRows;

template <class T>
constexpr Index kPanelWidth = kTileVectors * kWidth<T>;

template <class T>
struct Reals {
  using Real = T;

  FASTLIN_INLINE static Vec<T> factor(const T* at) { return broadcast(*at); }
  FASTLIN_INLINE static Vec<T> multiply_add(Vec<T> sum, Vec<T> a, Vec<T> b) { return sum + a * b; }
};

template <class P>
constexpr bool kIsPaired = std::is_same_v<P, Bf16Pairs>;

// Up to kTileRows rows of c, over one block of the inner dimension.
template <class T>
struct Strip {
  const T* a;
  Index a_row_stride, a_step;
  Index rows, depth;
  T* c;
  Index c_stride;
  bool accumulate;
  // The cheap epilogues happen in registers.
  const T* bias;
  bool relu;
  const T* saved;  // relu's outputs, for its derivative
  Index saved_stride;
};

// `cols` columns from `first` on. b's rows hold Vectors whole vectors, even if `cols` is fewer.
template <class P, int Rows, int Vectors, class T>
__attribute__((noinline)) void multiply_tile(const Strip<T>& strip, const T* b, Index b_step,
                                             Index first, Index cols) {
  constexpr Index W = kWidth<T>;
  // An odd row count repeats its last row, which halves the number of tiles to compile.
  const T* a[Rows];
  T* c[Rows];
  FASTLIN_UNROLL
  for (int r = 0; r < Rows; ++r) {
    const Index row = r < Rows - 1 ? r : strip.rows - 1;
    a[r] = strip.a + row * strip.a_row_stride;
    c[r] = strip.c + row * strip.c_stride + first;
    FASTLIN_UNROLL
    for (Index j = 0; j < Vectors * W; j += kCacheLine / sizeof(T)) __builtin_prefetch(c[r] + j, 1);
  }

  Vec<T> sums[Rows][Vectors] = {};
  const Index a_step = strip.a_step;
  Index at = 0;
#pragma GCC unroll 2
  for (Index left = strip.depth; left > 0; --left, at += a_step, b += b_step) {
    Vec<T> values[Vectors];
    FASTLIN_UNROLL
    for (int v = 0; v < Vectors; ++v) values[v] = in_register(load(b + v * W));
    FASTLIN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vec<T> factor = P::factor(a[r] + at);
      FASTLIN_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[r][v] = P::multiply_add(sums[r][v], factor, values[v]);
    }
  }

  const Index last = cols - (Vectors - 1) * W;
  const auto fetch = [&](const T* row, int v)
                         FASTLIN_LAMBDA { return load_strip<Vectors>(row, v, last); };
  const auto transform = [&](const auto& body) FASTLIN_LAMBDA {
    FASTLIN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      FASTLIN_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[r][v] = body(sums[r][v], r, v);
    }
  };
  if (strip.accumulate) {
    transform([&](Vec<T> x, int r, int v) FASTLIN_LAMBDA { return x + fetch(c[r], v); });
  }
  if (strip.bias) {
    transform([&](Vec<T> x, int, int v)
                  FASTLIN_LAMBDA { return x + fetch(strip.bias + first, v); });
  }
  if (strip.relu) {
    transform([](Vec<T> x, int, int) FASTLIN_LAMBDA { return activate(Activation::relu, x); });
  }
  if (strip.saved) {
    transform([&](Vec<T> x, int r, int v) FASTLIN_LAMBDA {
      const T* saved = strip.saved + (r < Rows - 1 ? r : strip.rows - 1) * strip.saved_stride;
      return through_activation(Activation::relu, x, fetch(saved + first, v));
    });
  }
  FASTLIN_UNROLL
  for (int r = 0; r < Rows; ++r) {
    FASTLIN_UNROLL
    for (int v = 0; v < Vectors - 1; ++v) store(c[r] + v * W, sums[r][v]);
  }
  if (last == W) {
    FASTLIN_UNROLL
    for (int r = 0; r < Rows; ++r) store(c[r] + (Vectors - 1) * W, sums[r][Vectors - 1]);
  } else {
    T ragged[Rows][W];
    FASTLIN_UNROLL
    for (int r = 0; r < Rows; ++r) store(ragged[r], sums[r][Vectors - 1]);
    T* row = c[0] + (Vectors - 1) * W;
    for (Index r = 0; r < strip.rows; ++r)
      store_first(row + r * strip.c_stride, load(ragged[r]), last);
  }
}

// A block of b as panels of one tile's width. A block that is small enough to stay cached as it is
// has only its ragged last panel packed.
template <class T>
class Panels {
 public:
  // Of pairs. `spare` has room for a panel with its columns padded to whole vectors.
  Panels(const Matrix& b, T* memory, T* spare) : b_(b), memory_(memory), packed_from_(0) {
    constexpr Index kWide = kPanelWidth<T>, W = kWidth<T>;
    const Index depth = ceil_div(b.rows, 2);
    for (Index j = 0; j < b.cols; j += kWide) {
      const Index cols = min(kWide, b.cols - j), width = round_up(cols, W);
      const Matrix from = b.col_range({j, j + cols}).transposed();
      const Matrix panel{memory + j * depth, kDType<T>, depth, cols, width, 1};
      if (b.row_stride != 1) {
        pair_columns(from, panel.transposed());
        continue;
      }
      const Matrix pairs{spare, kDType<T>, cols, depth, round_up(depth, W), 1};
      pair_columns(from, pairs);
      transpose_into(pairs.transposed(), panel.at<T>());
    }
  }

  Panels(const Matrix& b, T* memory) : b_(b), memory_(memory) {
    constexpr Index kWide = kPanelWidth<T>, W = kWidth<T>;
    const bool in_place = b.col_stride == 1 && b.size() * sizeof(T) <= kBlockBytes / 2 &&
                          b.row_stride * sizeof(T) % 1024 != 0;
    const Index whole = b.cols / kWide * kWide;
    packed_from_ = !in_place ? 0 : b.cols % W == 0 ? b.cols : whole;

    Index j = packed_from_;
    if (b.col_stride == 1 && j < whole) {
      // A few rows at a time, so that reads run along b's rows and writes along the panels.
      constexpr Index kRows = 8;
      for (Index top = 0; top < b.rows; top += kRows) {
        const Index bottom = min(top + kRows, b.rows);
        for (Index left = 0; left < whole; left += kWide) {
          for (Index k = top; k < bottom; ++k) {
            const T* from = b.at<T>(k) + left;
            T* to = memory + left * b.rows + k * kWide;
            prefetch_to_l2(from + kRows * b.row_stride, kWide * sizeof(T));
            FASTLIN_UNROLL
            for (Index v = 0; v < kWide; v += W) store(to + v, load(from + v));
          }
        }
      }
      j = whole;
    }
    for (; j < b.cols; j += kWide) {
      const Index cols = min(kWide, b.cols - j), width = round_up(cols, W);
      T* panel = memory + j * b.rows;
      if (b.col_stride == 1) {
        for (Index k = 0; k < b.rows; ++k) {
          for (Index v = 0; v < cols; v += W) {
            store(panel + k * width + v, load_first(b.at<T>(k) + j + v, min(W, cols - v)));
          }
        }
        continue;
      }
      transpose_into(b.col_range({j, j + cols}), panel);
    }
  }

  template <class P, int Rows>
  void multiply(const Strip<T>& strip, const Matrix& next_a, Fetcher& fetcher) const {
    constexpr Index kWide = kPanelWidth<T>, W = kWidth<T>;
    Index fetched = 0;
    for (Index j = 0; j < b_.cols; j += kWide) {
      // The next strip's rows of a may be as far away as memory: one is fetched beside each tile.
      if (fetched < next_a.rows) prefetch_to_l2(next_a.at<T>(fetched++), next_a.cols * sizeof(T));
      fetcher.fetch();
      const Index cols = min(kWide, b_.cols - j);
      with_constant<kTileVectors>(ceil_div(cols, W), [&]<int Vectors>() FASTLIN_LAMBDA {
        const bool packed = j >= packed_from_;
        multiply_tile<P, Rows, Vectors>(strip, packed ? memory_ + j * strip.depth : b_.at<T>() + j,
                                        packed ? Vectors * W : b_.row_stride, j, cols);
      });
    }
  }

 private:
  static void transpose_into(const Matrix& from, T* panel) {
    const Index width = round_up(from.cols, kWidth<T>);
    for (Index k = 1; from.cols < width && k <= from.rows; ++k)
      store(panel + k * width - kWidth<T>, Vec<T>{});
    copy<T>(from, {panel, from.dtype, from.rows, from.cols, width, 1});
  }

  Matrix b_;
  const T* memory_;
  Index packed_from_;
};

// From a column-major a, into strips whose kTileRows values for each step lie side by side.
template <class T>
void pack_strips(const Matrix a, T* to) {
  const Index whole = a.rows / kTileRows * kTileRows;
  for (Index k = 0; k < a.cols; ++k) {
    const T* column = a.at<T>(0, k);
    for (Index i = 0; i < a.rows; i += kCacheLine / sizeof(T))
      __builtin_prefetch(column + i + 8 * a.col_stride);
    T* step = to + k * kTileRows;
    for (Index i = 0; i < whole; i += kTileRows) {
      __builtin_memcpy(step + i * a.cols, column + i, kTileRows * sizeof(T));
    }
    for (Index i = whole; i < a.rows; ++i) step[whole * a.cols + i - whole] = column[i];
  }
}

// Up to kPackedRows rows of a as pairs, in a's own layout.
Matrix paired_rows(const Matrix& a, void* memory) {
  const Index depth = ceil_div(a.cols, 2);
  const Matrix pairs =
      a.col_stride == 1
          ? Matrix{memory, DType::float32, a.rows, depth, odd_lines(depth, DType::float32), 1}
          : Matrix{memory, DType::float32, a.rows, depth, 1, kPackedRows};
  pair_columns(a, pairs);
  return pairs;
}

// `op` is one block of the columns and of the inner dimension.
template <class P, class T>
void multiply_block(const Matmul& op, T* b_memory, T* a_memory, Fetcher& fetcher) {
  const auto panels =
      kIsPaired<P> ? Panels<T>(op.b, b_memory, a_memory) : Panels<T>(op.b, b_memory);
  const Matrix &a = op.a, &c = op.c;
  const bool relu = op.activation == Activation::relu;
  const bool in_registers = relu || op.activation == Activation::identity;
  const bool far = !kIsPaired<P> && a.col_stride == 1 && a.size() * sizeof(T) > kBlockBytes / 2;

  Matrix pairs;
  for (Index i = 0; i < c.rows; i += kTileRows) {
    const Range rows{i, min(i + kTileRows, c.rows)};
    const Range group{i, min(i + kPackedRows, c.rows)};
    if (kIsPaired<P> && i % kPackedRows == 0) pairs = paired_rows(a.row_range(group), a_memory);
    const Matrix& source = kIsPaired<P> ? pairs : a;
    Strip<T> strip{source.at<T>(kIsPaired<P> ? i % kPackedRows : i),
                   source.row_stride,
                   source.col_stride,
                   rows.size(),
                   source.cols,
                   c.at<T>(i),
                   c.row_stride,
                   op.accumulate};
    if (!kIsPaired<P> && a_memory) {
      if (i % kPackedRows == 0) pack_strips(a.row_range(group), a_memory);
      strip.a = a_memory + i % kPackedRows * a.cols;
      strip.a_row_stride = 1;
      strip.a_step = kTileRows;
    }
    if (in_registers) {
      strip.bias = static_cast<const T*>(op.bias);
      strip.relu = relu && !op.saved;
      strip.saved = relu && op.saved ? op.saved.at<T>(i) : nullptr;
      strip.saved_stride = op.saved.row_stride;
    }
    const Matrix next_a =
        far ? a.row_range({rows.end, min(rows.end + kTileRows, c.rows)}) : Matrix{};
    with_constant<kTileRows / 2>(ceil_div(rows.size(), 2), [&]<int Half>() FASTLIN_LAMBDA {
      panels.template multiply<P, 2 * Half>(strip, next_a, fetcher);
    });
    if (!in_registers) finish<T>(block_of(op, rows, {0, c.cols}));
  }
}

// The size of the fewest equal blocks, each a multiple of `grain` and about `most` at most.
Index even_block(Index total, Index most, Index grain) {
  return round_up(total <= most ? total : ceil_div(total, ceil_div(total, most)), grain);
}

template <class P>
void multiply_blocks(const Matmul& op) {
  using T = typename P::Real;
  constexpr Index kTermsInStep = kIsPaired<P> ? 2 : 1;
  const Index m = op.c.rows, n = op.c.cols, k = op.a.cols;
  const Index steps = even_block(ceil_div(k, kTermsInStep), kMostDepth, 1),
              depth = steps * kTermsInStep;
  const Index width = even_block(n, kBlockBytes / sizeof(T) / steps, kPanelWidth<T>);
  // A column-major a is packed if one block of it spans many pages, and sooner if its stride is an
  // even number of cache lines, which uses only some of the cache's sets.
  const Index apart = op.a.col_stride * sizeof(T);
  const Index reach = apart % (2 * kCacheLine) == 0 ? kBlockBytes / 4 : 4 * kBlockBytes;
  const bool packs_a = op.a.row_stride == 1 && m > kTileRows && depth * apart > reach;
  Scratch scratch;
  T* b_memory = scratch.take<T>(steps * width);
  T* a_memory =
      kIsPaired<P> ? scratch.take<T>(odd_lines(steps, kDType<T>) * max(kPackedRows, kPanelWidth<T>))
      : packs_a    ? scratch.take<T>(steps * kPackedRows)
                   : nullptr;
  const Index tiles = ceil_div(m, kTileRows) * ceil_div(n, kPanelWidth<T>) * ceil_div(k, depth);
  Fetcher fetcher(op.upcoming, tiles, scratch);

  for (Index j = 0; j < n; j += width) {
    const Matmul columns = block_of(op, {0, m}, {j, min(j + width, n)});
    for (Index p = 0; p < k; p += depth) {
      const Range inner{p, min(p + depth, k)};
      // Only the last block of the inner dimension completes the sums.
      Matmul block = inner.end == k ? columns : Matmul{.c = columns.c};
      block.a = columns.a.col_range(inner);
      block.b = columns.b.row_range(inner);
      block.accumulate = op.accumulate || p > 0;
      multiply_block<P>(block, b_memory, a_memory, fetcher);
    }
  }
}

}  // namespace

template <class T>
void gemm(const Matmul& op) {
  multiply_blocks<Reals<T>>(op);
}

void gemm_bf16(const Matmul& op) { multiply_blocks<Bf16Pairs>(op); }

template <class T>
void finish(const Matmul& op) {
  constexpr Index W = kWidth<T>;
  if (!op.bias && op.activation == Activation::identity) return;
  const T* bias = static_cast<const T*>(op.bias);
  for (Index i = 0; i < op.c.rows; ++i) {
    T* row = op.c.at<T>(i);
    for (Index j = 0; j < op.c.cols; j += W) {
      const Index count = min(W, op.c.cols - j);
      Vec<T> x = load_first(row + j, count);
      if (bias) x += load_first(bias + j, count);
      if (op.saved) {
        const Vec<T> y = load_first(op.saved.at<T>(i) + j, count) * T(op.saved_scale);
        x = through_activation(op.activation, x, y);
      } else {
        x = activate(op.activation, x);
      }
      store_first(row + j, x, count);
    }
  }
}

template void gemm<float>(const Matmul&);
template void gemm<double>(const Matmul&);
template void finish<float>(const Matmul&);
template void finish<double>(const Matmul&);

}  // namespace fastlin::cpu::FASTLIN_ISA
