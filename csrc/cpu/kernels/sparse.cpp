#include "cpu/kernels/sparse.hpp"

#include "core/dispatch.hpp"
#include "cpu/kernels/coded.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/row_factors.hpp"
#include "cpu/kernels/spans.hpp"
#include "cpu/threads.hpp"

namespace fastlin::cpu::FASTLIN_ISA {
namespace {

constexpr int kStripVectors = 8;  // enough sums to hide the latency of two FMA units

// Calls body.template operator()<Vectors>(first column, lanes in use in the last vector) on strips
// of `width` columns.
template <class T, class Body>
FASTLIN_INLINE void for_each_strip(Index width, const Body& body) {
  constexpr Index W = kWidth<T>;
  for (Index k = 0; k < width; k += kStripVectors * W) {
    const Index cols = min(width - k, kStripVectors * W);
    with_constant<kStripVectors>(ceil_div(cols, W), [&]<int N>() FASTLIN_LAMBDA {
      body.template operator()<N>(k, cols - (N - 1) * W);
    });
  }
}

// Asks for some cache lines from element `first` on, which may lie beyond the array.
template <class T>
FASTLIN_INLINE void prefetch(const T* array, Index first, int lines) {
  const auto address = reinterpret_cast<std::uintptr_t>(array) + first * sizeof(T);
  for (int line = 0; line < lines; ++line)
    __builtin_prefetch(reinterpret_cast<const void*>(address + line * kCacheLine), 0, 2);
}

// Where a tile is read in place, the next one follows it. The forward product fetches its values
// and the backward one its columns, so that memory is busy during both.
template <class T, class I>
FASTLIN_INLINE Index prefetch_distance(const SparseTile<T, I>& tile) {
  return tile.rows > 0 ? tile.ends[tile.rows - 1] - tile.starts[0] : 0;
}

template <class T, class I>
void multiply_vector(const SparseTile<T, I> tile, const T* weights, T common,
                     const Matrix outputs) {
  const Index ahead = prefetch_distance(tile);
  for (Index i = 0; i < tile.rows; ++i) {
    prefetch(tile.values, tile.starts[i] + ahead, 2);
    T sum = 0, other_sum = 0;  // two chains hide the FMA's latency
    Index e = tile.starts[i];
    const Index end = tile.ends[i];
    for (; e + 1 < end; e += 2) {
      sum += tile.values[e] * weights[tile.columns[e]];
      other_sum += tile.values[e + 1] * weights[tile.columns[e + 1]];
    }
    if (e < end) sum += tile.values[e] * weights[tile.columns[e]];
    *outputs.at<T>(i) = sum + other_sum + common;
  }
}

template <class T, class I>
void scatter_vector(const SparseTile<T, I> tile, const Matrix deltas, T* sums) {
  const Index ahead = prefetch_distance(tile);
  for (Index i = 0; i < tile.rows; ++i) {
    const T delta = *deltas.at<T>(i);
    prefetch(tile.columns, tile.starts[i] + ahead, 1);
#pragma GCC unroll 4
    for (Index e = tile.starts[i], end = tile.ends[i]; e < end; ++e) {
      sums[tile.columns[e]] += tile.values[e] * delta;
    }
  }
}

template <class T, bool Padded, class Tile>
void scatter_strips(const Tile tile, const Matrix deltas, const Matrix sums, Range owned) {
  for_each_strip<T>(deltas.cols, [&]<int N>(Index k, Index last) FASTLIN_LAMBDA {
    for (Index i = 0; i < tile.rows; ++i) {
      Vec<T> delta[N];
      FASTLIN_UNROLL
      for (int v = 0; v < N; ++v) delta[v] = load_strip<N>(deltas.at<T>(i) + k, v, last);
      tile.for_each(i, [&](Index column, T value) FASTLIN_LAMBDA {
        if (column < owned.begin || column >= owned.end) return;
        T* row = sums.at<T>(column) + k;
        FASTLIN_UNROLL
        for (int v = 0; v < N; ++v) {
          constexpr int kWhole = N + Padded;
          store_strip<kWhole>(row, v, last, load_strip<kWhole>(row, v, last) + value * delta[v]);
        }
      });
    }
  });
}

}  // namespace

template <class T>
double Sparse<T>::cycles(const SparseMatrix& x, Index rows, Index width) {
  const double entries = static_cast<double>(x.nonzeros) / max<Index>(x.rows, 1);
  return rows * ((entries + 2) * (2 + ceil_div(width, kWidth<T>)) + 10);
}

template <class T>
SparseTile<T> Sparse<T>::stage(const SparseRows<T>& x, Selection rows, Scratch& scratch) {
  return x.stage(rows, scratch);
}

template <class T>
const T* Sparse<T>::common_outputs(const T* offset, Index inputs, const Matrix& parameters,
                                   Scratch& scratch) {
  const Index width = parameters.cols;
  T* common = scratch.zeros<T>(width);
  if (parameters.rows > inputs)
    __builtin_memcpy(common, parameters.at<T>(inputs), width * sizeof(T));
  if (!offset) return common;
  // Each worker takes the rows that it is likely to have just updated.
  const int threads = threads_for(0.5 * inputs * width);
  Scratch temporary;
  T* parts = temporary.zeros<T>(threads * width);
  run_team(threads, [&](const Worker& worker) {
    const Range mine = worker.share(inputs, kCacheLine);
    sum_multiples(offset + mine.begin, parameters.row_range(mine), parts + worker.index * width);
  });
  for (Index worker = 0; worker < threads; ++worker) {
    for (Index k = 0; k < width; ++k) common[k] -= parts[worker * width + k];
  }
  return common;
}

template <class T>
template <class Tile>
void Sparse<T>::multiply(const Tile& tile, const Matrix& weights, const T* common,
                         const Matrix& outputs) {
  if (outputs.cols == 1)
    return multiply_vector(tile, weights.at<T>(), common ? *common : 0, outputs);
  for_each_strip<T>(outputs.cols, [=]<int N>(Index k, Index last) FASTLIN_LAMBDA {
    for (Index i = 0; i < tile.rows; ++i) {
      Vec<T> sum[N];
      FASTLIN_UNROLL
      for (int v = 0; v < N; ++v) sum[v] = common ? load_strip<N>(common + k, v, last) : Vec<T>{};
      tile.for_each(i, [&](Index column, T value) FASTLIN_LAMBDA {
        const T* row = weights.at<T>(column) + k;
        FASTLIN_UNROLL
        for (int v = 0; v < N; ++v) sum[v] += value * load_strip<N>(row, v, last);
      });
      FASTLIN_UNROLL
      for (int v = 0; v < N; ++v) store_strip<N>(outputs.at<T>(i) + k, v, last, sum[v]);
    }
  });
}

template <class T>
template <class Tile>
void Sparse<T>::scatter(const Tile& tile, const Matrix& deltas, const Matrix& sums, Range owned) {
  if (sums.row_stride == 1 && owned.size() == sums.rows)
    return scatter_vector(tile, deltas, sums.at<T>());
  sums.row_stride % kWidth<T> == 0 ? scatter_strips<T, true>(tile, deltas, sums, owned)
                                   : scatter_strips<T, false>(tile, deltas, sums, owned);
}

template <class T>
void Sparse<T>::add_rows(const Matrix& deltas, T* totals) {
  if (deltas.row_stride == 1) {
    Vec<T> sum{};
    for_vectors<T>({0, deltas.rows},
                   [&](auto slot) FASTLIN_LAMBDA { sum += slot.read(deltas.at<T>()); });
    *totals += reduce_sum(sum);
    return;
  }
  for (Index k = 0; k < deltas.cols; k += kWidth<T>) {
    const Index lanes = min<Index>(deltas.cols - k, kWidth<T>);
    Vec<T> sum{};
    for (Index i = 0; i < deltas.rows; ++i) sum += load_first(deltas.at<T>(i) + k, lanes);
    store_first(totals + k, load_first(totals + k, lanes) + sum, lanes);
  }
}

template <class T>
void Sparse<T>::complete(const T* offset, Index inputs, const T* totals, const Matrix& gradient,
                         Range owned) {
  const Index width = gradient.cols;
  for (Index k = 0; owned.begin <= inputs && inputs < owned.end && k < width; ++k) {
    *gradient.at<T>(inputs, k) += totals[k];
  }
  const Range weights{owned.begin, min(owned.end, inputs)};
  if (!offset || weights.size() <= 0) return;
  Scratch scratch;
  T* negated = scratch.take<T>(width);
  for (Index k = 0; k < width; ++k) negated[k] = -totals[k];
  add_multiples(offset + weights.begin, negated, gradient.row_range(weights));
}

template struct Sparse<float>;
template struct Sparse<double>;

#define FASTLIN_INSTANTIATE(T, ...)                                                              \
  template void Sparse<T>::multiply(const __VA_ARGS__&, const Matrix&, const T*, const Matrix&); \
  template void Sparse<T>::scatter(const __VA_ARGS__&, const Matrix&, const Matrix&, Range);
FASTLIN_INSTANTIATE(float, SparseTile<float, std::int32_t>)
FASTLIN_INSTANTIATE(float, SparseTile<float, std::int64_t>)
FASTLIN_INSTANTIATE(float, CodedTile<float>)
FASTLIN_INSTANTIATE(double, SparseTile<double, std::int32_t>)
FASTLIN_INSTANTIATE(double, SparseTile<double, std::int64_t>)
FASTLIN_INSTANTIATE(double, CodedTile<double>)

void sparse_forward(const SparseLayer& op) {
  with_float(op.outputs.dtype, [&]<class T>() {
    Scratch scratch;
    const SparseRows<T> x(op.x, kDType<T>, op.standardizer, scratch);
    const T* common = Sparse<T>::common_outputs(x.offset(), op.x.cols, op.parameters, scratch);
    const double cycles = Sparse<T>::cycles(op.x, op.rows.count, op.outputs.cols);
    parallel_for(op.rows.count, 1, cycles, [&](Range mine) {
      for (Index begin = mine.begin; begin < mine.end; begin += kSparseTileRows) {
        const Range rows{begin, min(begin + kSparseTileRows, mine.end)};
        const Matrix outputs = op.outputs.row_range(rows);
        Scratch staged;
        Sparse<T>::multiply(Sparse<T>::stage(x, op.rows.part(rows), staged), op.parameters, common,
                            outputs);
        if (op.activation != Activation::identity) activate({outputs, outputs, op.activation});
      }
    });
  });
}

// Each worker owns some of the gradient's rows and looks at every entry, so none needs a gradient
// of its own, and the order of the sums does not depend on the number of workers.
void sparse_backward(const SparseLayer& op) {
  with_float(op.outputs.dtype, [&]<class T>() {
    const Matrix& gradient = op.parameters;
    Scratch scratch;
    const SparseRows<T> x(op.x, kDType<T>, op.standardizer, scratch);
    T* totals = scratch.zeros<T>(gradient.cols);
    const double sweep = 2.0 * gradient.size() / kWidth<T>;
    const double entries = Sparse<T>::cycles(op.x, op.rows.count, gradient.cols);
    for (Index begin = 0; begin < op.rows.count; begin += kSparseTileRows) {
      Sparse<T>::add_rows(
          op.outputs.row_range({begin, min(begin + kSparseTileRows, op.rows.count)}), totals);
    }
    const double shared = sweep + (gradient.cols > kWidth<T> ? entries : 0);
    parallel_for(gradient.rows, kCacheLine, gradient.cols == 1 ? 0 : shared, [&](Range owned) {
      if (!op.accumulate) {
        __builtin_memset(gradient.at<T>(owned.begin), 0, owned.size() * gradient.cols * sizeof(T));
      }
      for (Index begin = 0; begin < op.rows.count; begin += kSparseTileRows) {
        const Range rows{begin, min(begin + kSparseTileRows, op.rows.count)};
        Scratch staged;
        Sparse<T>::scatter(Sparse<T>::stage(x, op.rows.part(rows), staged),
                           op.outputs.row_range(rows), gradient, owned);
      }
      Sparse<T>::complete(x.offset(), op.x.cols, totals, gradient, owned);
    });
  });
}

}  // namespace fastlin::cpu::FASTLIN_ISA
