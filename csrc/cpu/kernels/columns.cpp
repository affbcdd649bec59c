#include "cpu/kernels/columns.hpp"

#include "cpu/kernels/spans.hpp"
#include "cpu/scratch.hpp"

namespace fastlin::cpu::FASTLIN_ISA {
namespace {

// Calls body(slot) for each vector's worth of columns. The last overlaps the one before it, so only
// a matrix with fewer columns than a vector has lanes needs masks.
template <class T, class Body>
FASTLIN_INLINE void for_squares(Index cols, const Body& body) {
  if (cols < kWidth<T>) return body(Slot<T, false>{0, cols});
  for (Index col = 0; col < cols; col += kWidth<T>) {
    body(Slot<T, true>{min(col, cols - kWidth<T>), kWidth<T>});
  }
}

template <class T>
void copy_column(const T* from, Index stride, Selection rows, T* to) {
  if (!rows.order && stride == 1) {
    return for_vectors<T>({0, rows.count}, [&](auto slot) FASTLIN_LAMBDA {
      store(to + slot.offset, slot.read(from + rows.first));
    });
  }
  store(to + (rows.count - 1) / kWidth<T> * kWidth<T>, Vec<T>{});
  for (Index i = 0; i < rows.count; ++i) to[i] = from[rows[i] * stride];
}

// Interleaves the lanes of half `A` of one run of vectors with those of half `B`.
template <int A, int B, class V, int N>
FASTLIN_INLINE V zip(const V (&run)[N]) {
  constexpr int W = kWidth<ScalarOf<V>>;
  return shuffle<[](int i) { return i / 2 + (i % 2 ? W + B % 2 * W / 2 : A % 2 * W / 2); }>(
      run[A / 2], run[B / 2]);
}

// Transposes W packed rows by log2(W) perfect shuffles, at a cost in proportion to their width.
// Each shuffle moves the value at position p of N to 2p mod (N - 1), and a transpose is W·p mod (N
// - 1).
template <class T, int Cols>
void unpack_rows(const T* from, Index count, Columns<T> to) {
  constexpr int W = kWidth<T>;
  for (Index first = 0; first < count; first += W, from += Cols * W) {
    Vec<T> run[Cols];
    FASTLIN_UNROLL
    for (int v = 0; v < Cols; ++v) run[v] = load(from + v * W);
    FASTLIN_UNROLL
    for (int factor = 1; factor < W; factor *= 2) {
      [&]<int... I>(std::integer_sequence<int, I...>) FASTLIN_LAMBDA {
        const Vec<T> zipped[] = {zip<I, I + Cols>(run)...};
        ((run[I] = zipped[I]), ...);
      }(std::make_integer_sequence<int, Cols>{});
    }
    FASTLIN_UNROLL
    for (int c = 0; c < Cols; ++c) store(to[c] + first, run[c]);
  }
}

template <class T>
void transpose_in(const Matrix from, Selection rows, Columns<T> to) {
  if (from.cols == 1) return copy_column(from.at<T>(), from.row_stride, rows, to.data);
  constexpr int kWidestUnpacked = kWidth<T> * 3 / 4;
  Index first = 0;
  if (from.cols <= kWidestUnpacked && from.is_packed() && !rows.order) {
    first = rows.count / kWidth<T> * kWidth<T>;
    with_constant<kWidestUnpacked>(from.cols, [&]<int Cols>() FASTLIN_LAMBDA {
      unpack_rows<T, Cols>(from.at<T>(rows.first), first, to);
    });
  }
  for (; first < rows.count; first += kWidth<T>) {
    const T* sources[kWidth<T>];
    FASTLIN_UNROLL
    for (int i = 0; i < kWidth<T>; ++i) {
      sources[i] = from.at<T>(rows[min(first + i, rows.count - 1)]);
    }
    for_squares<T>(from.cols, [&](auto slot) FASTLIN_LAMBDA {
      Vec<T> square[kWidth<T>];
      FASTLIN_UNROLL
      for (int i = 0; i < kWidth<T>; ++i) square[i] = slot.read(sources[i]);
      transpose<T>(square);
      FASTLIN_UNROLL
      for (int c = 0; c < kWidth<T>; ++c) {
        if (c < slot.count) store(to[slot.offset + c] + first, square[c]);
      }
    });
  }
}

template <class T>
void transpose_out(Columns<T> from, const Matrix to) {
  if (to.cols == 1 && to.row_stride == 1)
    return void(__builtin_memcpy(to.data, from.data, to.rows * sizeof(T)));
  // In packed rows, a whole vector may spill over into rows that are still to be written.
  const Index spilling_rows = to.is_packed() ? to.rows - (kWidth<T> - 1) / to.cols : 0;
  for (Index first = 0; first < to.rows; first += kWidth<T>) {
    const Index cols = min<Index>(to.cols, kWidth<T>);
    const Index whole_rows = cols == kWidth<T> ? to.rows : spilling_rows;
    for (Index next = 0; next < to.cols; next += kWidth<T>) {
      const Index col = min(next, to.cols - cols);
      Vec<T> square[kWidth<T>];
      FASTLIN_UNROLL
      for (int c = 0; c < kWidth<T>; ++c) {
        square[c] = load(from[col + min<Index>(c, cols - 1)] + first);
      }
      transpose<T>(square);
      if (first + kWidth<T> <= whole_rows) {
        FASTLIN_UNROLL
        for (int i = 0; i < kWidth<T>; ++i) store(to.at<T>(first + i) + col, square[i]);
        continue;
      }
      T rows[kWidth<T>][kWidth<T>];
      FASTLIN_UNROLL
      for (int i = 0; i < kWidth<T>; ++i) store(rows[i], square[i]);
      for (Index i = 0; i < min<Index>(to.rows - first, kWidth<T>); ++i) {
        store_first(to.at<T>(first + i) + col, load(rows[i]), cols);
      }
    }
  }
}

// 16-bit rows pass through a packed float32 copy.
FASTLIN_INLINE Matrix staged(Scratch& scratch, Index rows, Index cols) {
  return Matrix::packed(scratch.take<float>(rows * cols), DType::float32, rows, cols);
}

}  // namespace

template <class T>
void to_columns(const Matrix& from, Selection rows, Columns<T> to) {
  if (from.dtype == kDType<T>) return transpose_in(from, rows, to);
  Scratch scratch;
  const Matrix wide = staged(scratch, rows.count, from.cols);
  const Index run = from.is_packed() && !rows.order ? rows.count : 1;
  for (Index i = 0; i < rows.count; i += run) {
    widen_span(from.at<std::uint16_t>(rows[i]), from.dtype, run * from.cols, wide.at<float>(i));
  }
  transpose_in(wide, Selection::all(rows.count), to);
}

template <class T>
void from_columns(Columns<T> from, const Matrix& to) {
  if (to.dtype == kDType<T>) return transpose_out(from, to);
  Scratch scratch;
  const Matrix wide = staged(scratch, to.rows, to.cols);
  transpose_out(from, wide);
  const Index run = to.is_packed() ? to.rows : 1;
  for (Index i = 0; i < to.rows; i += run) {
    round_span(wide.at<float>(i), run * to.cols, to.at<std::uint16_t>(i), to.dtype);
  }
}

template void to_columns(const Matrix&, Selection, Columns<float>);
template void to_columns(const Matrix&, Selection, Columns<double>);
template void from_columns(Columns<float>, const Matrix&);
template void from_columns(Columns<double>, const Matrix&);

}  // namespace fastlin::cpu::FASTLIN_ISA
