// Views of sparse rows, in either form. Forced inline, so that the kernels may use them too.
#pragma once

#include "core/matrix.hpp"

namespace fastlin::cpu {

// Row i holds the entries from starts[i] to ends[i].
template <class T, class I = Index>
struct SparseTile {
  Index rows;
  const I* starts;
  const I* columns;
  const T* values;
  const I* ends = starts + 1;

  FASTLIN_INLINE Index size(Index i) const { return ends[i] - starts[i]; }

  // Calls visit(column, value) for each entry of row i.
  template <class Visit>
  FASTLIN_INLINE void for_each(Index i, const Visit& visit) const {
    for (Index e = starts[i], end = ends[i]; e < end; ++e) visit(Index{columns[e]}, values[e]);
  }
};

// The `chosen` rows of a table whose numbers are stored as S. Any `centres` are subtracted
// from the numbers as they are read.
template <class T, class S = T>
struct CodedTile {
  Index rows, number_count, code_count;
  Selection chosen;
  const S* all_numbers;
  const std::int32_t *places, *all_codes;
  const T* centres;

  FASTLIN_INLINE CodedTile(const CodedRows& x, Selection chosen, const T* centres = nullptr)
      : rows(chosen.count),
        number_count(x.numbers.cols),
        code_count(x.codes.cols),
        chosen(chosen),
        all_numbers(x.numbers.at<S>()),
        places(x.places),
        all_codes(x.codes.at<std::int32_t>()),
        centres(centres) {}

  FASTLIN_INLINE Index size(Index) const { return number_count + code_count; }
  FASTLIN_INLINE const S* numbers(Index i) const { return all_numbers + chosen[i] * number_count; }
  FASTLIN_INLINE const std::int32_t* codes(Index i) const {
    return all_codes + chosen[i] * code_count;
  }

  // The hardware prefetcher cannot follow short rows in a random order.
  FASTLIN_INLINE void prefetch() const {
    for (Index i = 0; chosen.order && i < rows; ++i) {
      for (Index j = number_count; j > 0; j -= 64 / sizeof(S))
        __builtin_prefetch(numbers(i) + j - 1);
      __builtin_prefetch(numbers(i)), __builtin_prefetch(codes(i));
    }
  }

  template <class Visit>
  FASTLIN_INLINE void for_each(Index i, const Visit& visit) const {
    const S* own_numbers = numbers(i);
    const std::int32_t* own_codes = codes(i);
    for (Index j = 0; j < number_count; ++j)
      visit(Index{places[j]}, own_numbers[j] - (centres ? centres[j] : T(0)));
    for (Index j = 0; j < code_count; ++j) visit(Index{own_codes[j]}, T(1));
  }
};

template <class T, class I>
FASTLIN_INLINE SparseTile<T, I> compressed_rows(const SparseMatrix& x) {
  return {x.rows, static_cast<const I*>(x.offsets), static_cast<const I*>(x.columns),
          static_cast<const T*>(x.values)};
}

// Calls body(tile) with a tile of all of x's rows.
template <class T, class Body>
FASTLIN_INLINE decltype(auto) with_rows(const SparseMatrix& x, const Body& body) {
  if (x.coded) return body(CodedTile<T>(*x.coded, Selection::all(x.rows)));
  if (x.index_type == DType::int64) return body(compressed_rows<T, std::int64_t>(x));
  return body(compressed_rows<T, std::int32_t>(x));
}

}  // namespace fastlin::cpu
