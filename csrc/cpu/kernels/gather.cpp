#include "core/dispatch.hpp"
#include "cpu/kernels/copy.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/simd_convert.hpp"
#include "cpu/threads.hpp"

namespace fastlin::cpu::FASTLIN_ISA {
namespace {

// Turns infinity into NaN, since inf - inf is NaN, and leaves finite values as they are.
template <class S, class V>
FASTLIN_INLINE V poisoned(V z) {
  return std::is_integral_v<S> ? z : z + (z - z);
}

template <class T, class S, bool Standardize>
void gather_contiguous(const Gather op) {
  constexpr Index W = kWidth<T>;
  const T* shift = static_cast<const T*>(op.standardizer.shift);
  const T* scale = static_cast<const T*>(op.standardizer.scale);
  const Index cols = op.from.cols, whole = cols / W * W, rest = cols - whole;
  const auto finish = [](Vec<T> x, const auto& shift, const auto& scale) FASTLIN_LAMBDA {
    return poisoned<S>(Standardize ? (x - shift()) * scale() : x);
  };

  // Asks for the rows about 4 KB ahead: the hardware cannot foresee a shuffle.
  const Index ahead = ceil_div(4096, round_up(cols * Index{sizeof(S)}, 4 * kCacheLine));
  for (Index i = 0; i < op.rows.count; ++i) {
    const S* source = op.from.at<S>(op.rows[i]);
    const S* later = op.from.at<S>(op.rows[min(i + ahead, op.rows.count - 1)]);
    T* target = op.to.at<T>(i);
    const auto move_vector = [&](Index j) FASTLIN_LAMBDA {
      __builtin_prefetch(later + j);
      store(target + j, finish(
                            load_as<T>(source + j), [&] { return load(shift + j); },
                            [&] { return load(scale + j); }));
    };
#pragma GCC unroll 2
    for (Index j = 0; j < whole; j += W) move_vector(j);
    if (rest == 0) continue;
    if (whole > 0) {
      move_vector(cols - W);  // overlaps the one before
    } else {
      __builtin_prefetch(later);
      store_first(target,
                  finish(
                      load_first_as<T>(source, rest), [&] { return load_first(shift, rest); },
                      [&] { return load_first(scale, rest); }),
                  rest);
    }
  }
}

template <class T, class S>
void gather_contiguous(const Gather& op) {
  op.standardizer ? gather_contiguous<T, S, true>(op) : gather_contiguous<T, S, false>(op);
}

// One column of a gather into contiguous columns.
template <class T, class S>
FASTLIN_INLINE void gather_run(const Gather& op, Index column, const S* source, const S* later,
                               Range rows) {
  constexpr Index W = kWidth<T>;
  const auto [shifts, scales] = op.standardizer;
  const T shift = shifts ? static_cast<const T*>(shifts)[column] : 0;
  const T scale = scales ? static_cast<const T*>(scales)[column] : 1;
  T* target = op.to.at<T>(rows.begin, column);
  Index i = 0;
  for (; i + W <= rows.size(); i += W) {
    __builtin_prefetch(later + i);
    store(target + i, poisoned<S>((load_as<T>(source + i) - shift) * scale));
  }
  __builtin_prefetch(later + rows.size() - 1);
  if (i == rows.size()) return;
  const Vec<T> last = poisoned<S>((load_first_as<T>(source + i, rows.size() - i) - shift) * scale);
  // A single column may be a packed matrix, with no padding to store a whole vector into.
  op.to.cols == 1 ? store_first(target + i, last, rows.size() - i) : store(target + i, last);
}

template <class T, class S>
void gather_down(const Gather op) {
  const Index stride = op.from.row_stride, count = op.rows.count, cols = op.from.cols;
  if (stride == 1 && !op.rows.order) {
    const Index ahead = ceil_div(8192, round_up(count * Index{sizeof(S)}, 4 * kCacheLine));
    for (Index j = 0; j < cols; ++j) {
      gather_run<T>(op, j, op.from.at<S>(op.rows.first, j),
                    op.from.at<S>(op.rows.first, min(j + ahead, cols - 1)), {0, count});
    }
    return;
  }
  constexpr Index kBlock = 256;
  S picked[kBlock];
  for (Index first = 0; first < count; first += kBlock) {
    const Selection rows = op.rows.window(first, kBlock);
    for (Index j = 0; j < cols; ++j) {
      const S* column = op.from.at<S>(0, j);
      if (rows.order) {
        const Index* order = rows.order + rows.first;
#pragma GCC unroll 4
        for (Index i = 0; i < rows.count; ++i) picked[i] = column[order[i] * stride];
      } else {
#pragma GCC unroll 4
        for (Index i = 0; i < rows.count; ++i) picked[i] = column[(rows.first + i) * stride];
      }
      gather_run<T>(op, j, picked, picked, {first, first + rows.count});
    }
  }
}

// Gathers a small block column by column, so that each cache line of a column-major array serves
// several rows, and then transposes it in registers.
template <class T>
void gather_strided(const Gather& op) {
  constexpr Index kBlockCols = 32, kBlockRows = 512 / sizeof(T), kStride = kBlockRows + kWidth<T>;
  alignas(kCacheLine) T block[kBlockCols * kStride];
  for (Index j = 0; j < op.from.cols; j += kBlockCols) {
    const Range cols{j, min(j + kBlockCols, op.from.cols)};
    for (Index i = 0; i < op.rows.count; i += kBlockRows) {
      const Selection rows = op.rows.window(i, kBlockRows);
      const Matrix columns{block, kDType<T>, rows.count, cols.size(), 1, kStride};
      gather_columns<T>(
          {op.from.col_range(cols), rows, op.standardizer.from(j, kDType<T>), columns});
      copy<T>(columns, op.to.row_range({i, i + rows.count}).col_range(cols));
    }
  }
}

}  // namespace

template <class T>
void gather_columns(const Gather& op) {
  if (op.rows.count == 0 || op.from.cols == 0) return;
  with_any(op.from.dtype, [&]<class S>() { gather_down<T, S>(op); });
}
template void gather_columns<float>(const Gather&);
template void gather_columns<double>(const Gather&);

template <class T>
void gather_rows(const Gather& op) {
  if (op.rows.count == 0 || op.from.cols == 0) return;
  if (op.to.cols == 1 && op.to.row_stride == 1) return gather_columns<T>(op);
  // Without masks for bytes, a short row can be loaded whole only if it needs no converting.
  const Index shortest = kHasByteMasks ? 3 : kWidth<T>;
  const bool is_short =
      op.from.cols < shortest && op.from.dtype != kDType<T> && op.rows.count > kWidth<T>;
  if (!op.from.has_contiguous_rows() || is_short) return gather_strided<T>(op);
  with_any(op.from.dtype, [&]<class S>() { gather_contiguous<T, S>(op); });
}
template void gather_rows<float>(const Gather&);
template void gather_rows<double>(const Gather&);

void gather(const Gather& op) {
  if (op.rows.count == 0) return;
  if (op.to.row_stride == 1 && op.to.col_stride > 1) {
    return parallel_for(op.to.cols, 1, op.to.cols * (op.rows.count / 2.0 + 4), [&](Range part) {
      with_float(op.to.dtype, [&]<class T>() {
        gather_columns<T>({op.from.col_range(part), op.rows,
                           op.standardizer.from(part.begin, kDType<T>), op.to.col_range(part)});
      });
    });
  }
  parallel_for(op.rows.count, 1, op.rows.count * (op.from.cols / 2.0 + 4), [&](Range part) {
    with_float(op.to.dtype, [&]<class T>() {
      gather_rows<T>({op.from, op.rows.part(part), op.standardizer, op.to.row_range(part)});
    });
  });
}

}  // namespace fastlin::cpu::FASTLIN_ISA
