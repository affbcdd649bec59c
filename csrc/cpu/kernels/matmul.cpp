// Plans a product: how threads share it, and which kernel suits each share.
#include "core/dispatch.hpp"
#include "cpu/kernels/copy.hpp"
#include "cpu/kernels/gemm.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/row_factors.hpp"
#include "cpu/kernels/skinny.hpp"
#include "cpu/kernels/spans.hpp"
#include "cpu/scratch.hpp"
#include "cpu/threads.hpp"

namespace fastlin::cpu::FASTLIN_ISA {
namespace {

// Calls body(begin, rows, lookahead) on chunks of x's rows, which are contiguous, with the
// lookahead set on the chunk after. ticks(count) says how often the body will tick it.
template <class T, class Ticks, class Body>
void for_each_chunk(const Matrix& x, const Ticks& ticks, const Body& body) {
  const Index row_bytes = x.cols * sizeof(T), chunk = min(chunk_rows(row_bytes), x.rows);
  Scratch scratch;
  const void** list = scratch.take<const void*>(2 * chunk + kDotRows);
  for (Index begin = 0; begin < x.rows; begin += chunk) {
    const Index count = min(chunk, x.rows - begin);
    const Selection both = Selection::all(x.rows).window(begin, 2 * chunk);
    list_rows(x, both, list);
    const Index ahead = chunk * row_bytes > Lookahead::kMostBytes ? 0 : both.count - count;
    Lookahead lookahead(list + count, ahead, row_bytes, ticks(count));
    body(begin, RowList<T>{list, count, x.cols}, lookahead);
  }
}

// The two skinny forms of out = few · many, where `few` has few rows and `out` has any strides.

// `many` has contiguous columns.
template <class T>
void by_dots(Matrix few, const Matrix& many, const Matrix& out, bool accumulate) {
  Scratch scratch;
  if (!few.has_contiguous_rows()) {
    const Index stride = round_up(few.cols, kWidth<T>);
    const Matrix packed{
        scratch.take<T>(few.rows * stride), few.dtype, few.rows, few.cols, stride, 1};
    copy<T>(few, packed);
    few = packed;
  }
  const Index stride = chunk_rows(few.cols * sizeof(T)) + kWidth<T>;
  T* tile = scratch.take<T>(few.rows * stride);
  for_each_chunk<T>(
      many.transposed(), [&](Index count) { return dot_ticks<T>(few.rows, count, few.cols); },
      [&](Index begin, const RowList<T>& rows, Lookahead& lookahead) {
        const Matrix part{tile, out.dtype, few.rows, rows.count, stride, 1};
        dot_rows(few, rows, part, lookahead);
        copy<T>(part, out.col_range({begin, begin + rows.count}), accumulate);
      });
}

// `many` has contiguous rows.
template <class T>
void by_combining(const Matrix& few, const Matrix& many, const Matrix& out, bool accumulate) {
  const Index shortest = many.rows < 64 ? 1024 : kVectorBytes;  // a few short rows are cached
  const bool streams = few.rows <= kMostStreamedOutputs && many.cols * Index{sizeof(T)} >= shortest;
  const Index block = min<Index>(many.cols, (streams ? 16 << 10 : 4 << 10) / sizeof(T));
  const Index stride = round_up(block, kWidth<T>) + kWidth<T>;
  Scratch scratch;
  T* tile = scratch.take<T>(few.rows * stride);
  for (Index j = 0; j < many.cols; j += block) {
    const Range cols{j, min(j + block, many.cols)};
    const Matrix part{tile, out.dtype, few.rows, cols.size(), stride, 1};
    if (streams) {
      constexpr Index kRowsInOneSum = 384;
      for_chunks({0, many.rows}, kRowsInOneSum, [&](Range rows) {
        stream_rows<T>(few.col_range(rows), many.row_range(rows).col_range(cols), part);
        copy<T>(part, out.col_range(cols), accumulate || rows.begin > 0);
      });
      continue;
    }
    for_each_chunk<T>(
        many.col_range(cols),
        [&](Index count) { return combine_ticks<T>(few.rows, count, part.cols); },
        [&](Index begin, const RowList<T>& rows, Lookahead& lookahead) {
          combine_rows(few.col_range({begin, begin + rows.count}), rows, part, T(1), T(begin == 0),
                       lookahead);
        });
    copy<T>(part, out.col_range(cols), accumulate);
  }
}

// With a few rows of b that do not fill a vector, a tile would be all overhead.
template <class T>
bool is_shallow(const Matmul& op) {
  return op.c.rows >= 4 * kWidth<T> && op.c.cols > 2 && op.c.cols < kWidth<T> &&
         op.b.size() * sizeof(T) <= 128 && op.a.row_stride == 1 && op.b.col_stride == 1 &&
         op.c.is_packed() && !op.bias && op.activation == Activation::identity;
}

template <class T>
void by_outer_products(const Matmul& op) {
  constexpr Index kCachedValues = 1 << 15;
  for_chunks({0, op.c.rows}, kCachedValues / op.c.cols, [&](Range rows) {
    const Matrix c = op.c.row_range(rows);
    if (!op.accumulate) __builtin_memset(c.data, 0, c.size() * sizeof(T));
    for (Index k = 0; k < op.b.rows; ++k)
      add_multiples(op.a.at<T>(rows.begin, k), op.b.at<T>(k), c);
  });
}

// Rough cycle counts. Arithmetic counts as two vector FMAs a cycle, or 0.52 to 0.55 cycles each
// where loads get in the way. The other terms, for moving data and for each tile's end, are tuned.
template <class T>
struct Cost {
  static double vectors(Index count) { return double(ceil_div(count, kWidth<T>)); }
  // Copying a matrix into contiguous rows.
  static double packing(const Matrix& x) {
    const double turning = min(5 * round_up(x.rows, kWidth<T>), x.rows * kWidth<T>);
    return vectors(x.cols) * (x.has_contiguous_rows() ? 1.5 * x.rows : turning);
  }

  static double gemm(const Matmul& op) {
    const double tile_rows = max<Index>(round_up(op.c.rows, 2), 4);
    return tile_rows * (op.a.cols + 3) * max(vectors(op.c.cols) / 2, 0.7) + packing(op.b);
  }

  // Half as many steps, but a is packed too.
  static double gemm_bf16(const Matmul& op) {
    Matmul halved = op;
    halved.a.cols = ceil_div(op.a.cols, 2);
    return gemm(halved) + 1.5 * op.a.size() / kWidth<T>;
  }

  static double narrow(const Matmul& op) {
    if (op.a.col_stride != 1 || op.c.cols > 3 * kWidth<T>) return __builtin_inf();
    const double across = ceil_div(op.c.cols, kSegments), steps = ceil_div(op.a.cols, kSegment<T>);
    const double row = steps * max(0.52 * across, 0.7) + 5 * vectors(op.c.cols);
    // The skinny forms overlap the reading of long rows from memory better.
    const double waiting = is_in_memory<T>(op.a) && op.a.cols * sizeof(T) > 512 ? 1.3 : 1;
    return round_up(op.c.rows, 8) * row * waiting + 2 * steps * across +
           (op.b.has_contiguous_rows() ? 0 : packing(op.b));
  }

  // `share` is the fraction of a that is not zero.
  static double skipping_zeros(const Matmul& op, double share) {
    const double across = vectors(op.c.cols),
                 panels = ceil_div(op.c.cols, kSkippingVectors * kWidth<T>);
    const double blocks = ceil_div(op.a.cols, kSkippingDepth), nonzeros = share * op.a.cols;
    const double row = nonzeros * max(0.55 * across + panels, 4.5 * panels) +
                       blocks * (2 * across + 15 * panels) + 2 * vectors(op.a.cols) + across;
    return op.c.rows * row + packing(op.b);
  }

  static double skinny(const Matrix& few, const Matrix& many, const Matrix& out) {
    const double delivery =
        out.has_contiguous_rows() ? packing(out) : packing(out.transposed()) * 4;
    const double outputs = max<double>(few.rows, 1.5);
    if (few.rows > 64) return __builtin_inf();
    if (uses_dots(many)) {
      return outputs * round_up(many.cols, kDotRows) * (0.55 * vectors(few.cols) + 2) + delivery +
             (few.has_contiguous_rows() ? 0 : packing(few));
    }
    if (!many.has_contiguous_rows()) return __builtin_inf();
    return outputs * (few.cols + 4) * max(0.55 * vectors(many.cols), 4 / outputs) + delivery;
  }

  static bool uses_dots(const Matrix& many) {
    return many.row_stride == 1 && (many.col_stride != 1 || many.cols == 1);
  }
};

// The cost of each dense form. Either side may be the skinny one, since cᵀ = bᵀ · aᵀ.
template <class T>
struct Forms {
  double tiled, narrow, upright, turned;

  explicit Forms(const Matmul& op)
      : tiled(Cost<T>::gemm(op)),
        narrow(Cost<T>::narrow(op)),
        upright(Cost<T>::skinny(op.a, op.b, op.c)),
        turned(Cost<T>::skinny(op.b.transposed(), op.a.transposed(), op.c.transposed())) {}

  double least() const { return min(min(tiled, narrow), min(upright, turned)); }
};

// Whether skipping a's zeros would beat `cycles`. Sampling a has a cost, so short products do not.
template <class T>
bool has_zeros_to_skip(const Matmul& op, double cycles) {
  constexpr double kLong = 20'000, kVerySparse = 0.1;
  return op.skips_zeros && cycles > kLong && op.b.col_stride == 1 &&
         (op.a.col_stride == 1 || op.a.row_stride == 1) &&
         Cost<T>::skipping_zeros(op, kVerySparse) < cycles &&
         Cost<T>::skipping_zeros(op, nonzero_share<T>(op.a)) < cycles;
}

template <class T>
void multiply(const Matmul& op) {
  if (op.c.size() == 0) return;
  if (op.a.cols == 0) {
    T zero = 0;
    copy<T>({&zero, op.c.dtype, op.c.rows, op.c.cols, 0, 0}, op.c, op.accumulate);
    return finish<T>(op);
  }
  const bool rounds = op.precision == Precision::bf16 && sizeof(T) == 4 && multiplies_bf16();
  if (rounds && (op.a.dtype == DType::bfloat16 || is_bf16_forced())) return gemm_bf16(op);
  if (is_shallow<T>(op)) return by_outer_products<T>(op);
  const Forms<T> forms(op);
  const double paired = rounds ? Cost<T>::gemm_bf16(op) : __builtin_inf();
  if (has_zeros_to_skip<T>(op, min(forms.least(), paired))) return gemm_skipping_zeros<T>(op);
  if (paired < forms.least()) return gemm_bf16(op);
  if (forms.tiled == forms.least()) return gemm<T>(op);
  if (forms.narrow == forms.least()) return gemm_narrow<T>(op);

  const Matrix at = op.a.transposed(), bt = op.b.transposed(), ct = op.c.transposed();
  const bool turn = forms.turned < forms.upright;
  const Matrix &few = turn ? bt : op.a, &many = turn ? at : op.b, &out = turn ? ct : op.c;
  if (Cost<T>::uses_dots(many)) {
    by_dots<T>(few, many, out, op.accumulate);
  } else {
    by_combining<T>(few, many, out, op.accumulate);
  }
  finish<T>(op);
}

// Each worker takes a block of c, in the grid whose blocks have the least of a and b to read.
template <class T>
void share_result(const Matmul& op, const Worker& worker) {
  const Index m = op.c.rows, n = op.c.cols;
  constexpr Index kRowGrain = 4, kColGrain = 2 * kWidth<T>;
  Index across = 1;
  double least = __builtin_inf();
  for (Index parts = 1; parts <= worker.count; ++parts) {
    if (worker.count % parts != 0) continue;
    const double rows = ceil_div(ceil_div(m, kRowGrain), worker.count / parts) * kRowGrain;
    const double cols = ceil_div(ceil_div(n, kColGrain), parts) * kColGrain;
    // In multiply-adds: a value of b is packed, which costs more than reading one of a.
    // Whole rows of c are a little better, since the next kernel is likely to share it out so too.
    const double cost = rows * cols * (parts > 1 ? 1 + 3.0 / op.a.cols : 1) + 4 * rows + 12 * cols;
    if (cost < least) least = cost, across = parts;
  }
  multiply<T>(block_of(op, share(m, worker.index / across, worker.count / across, kRowGrain),
                       share(n, worker.index % across, across, kColGrain)));
}

// For a small c, each worker takes a part of the inner dimension instead.
template <class T>
void share_inner(const Matmul& op, int threads) {
  const Index stride = round_up(op.c.size(), kCacheLine);
  Scratch scratch;
  T* partials = scratch.take<T>(threads * stride);
  const auto partial = [&](int worker) {
    return Matrix::packed(partials + worker * stride, op.c.dtype, op.c.rows, op.c.cols);
  };
  run_team(threads, [&](const Worker& worker) {
    const Range inner = worker.share(op.a.cols, kWidth<T>);
    multiply<T>({.a = op.a.col_range(inner),
                 .b = op.b.row_range(inner),
                 .c = partial(worker.index),
                 .precision = op.precision});
    worker.wait();
    if (worker.index > 0) return;
    for (int l = 0; l < worker.count; ++l) copy<T>(partial(l), op.c, op.accumulate || l > 0);
    finish<T>(op);
  });
}

}  // namespace

template <class T>
void matmul_serially(const Matmul& op) {
  multiply<T>(op);
}
template void matmul_serially<float>(const Matmul&);
template void matmul_serially<double>(const Matmul&);

void matmul(const Matmul& op) {
  with_float(op.c.dtype, [&]<class T>() {
    const double m = op.c.rows, n = op.c.cols, k = op.a.cols;
    // Near the size at which threads begin to pay, use the better estimate.
    double cycles = (m * n * (k + 4) / 2 + k * (m + n)) / kWidth<T>;
    if (cycles > 5'000 && cycles < 50'000) cycles = max(cycles, Forms<T>(op).least());
    const int threads = threads_for(cycles);
    // Sharing the inner dimension also leaves each worker whole rows of a row-major b, which in a
    // small step of a wide layer are the weights that it has just updated.
    const bool long_inner = k >= 8 * max(m, n) || (op.b.col_stride == 1 && k >= 8 * threads * m);
    const bool inner_pays = m * n <= 1 << 16 && long_inner && k >= 64 * threads;
    const Sharing way = forced_sharing();
    if (threads > 1 && (way == Sharing::cheapest ? inner_pays : way == Sharing::features))
      return share_inner<T>(op, threads);
    run_team(threads, [&](const Worker& worker) {
      worker.count == 1 ? multiply<T>(op) : share_result<T>(op, worker);
    });
  });
}

}  // namespace fastlin::cpu::FASTLIN_ISA
