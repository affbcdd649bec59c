#include "solve/hessian.hpp"

#include <algorithm>

#include "cpu/host.hpp"
#include "cpu/scratch.hpp"
#include "cpu/threads.hpp"
#include "solve/cholesky.hpp"
#include "solve/vectors.hpp"

namespace fastlin {

template <class T>
void Hessian<T>::factor(const Ranks& ranks, Poll poll) const {
  const Range mine = share(outputs, ranks.rank, ranks.size);
  if (mine.size() == 0) return;
  if (block_count == 1) return void(cholesky(square(0), poll));
  const double cycles = mine.size() * (inputs / 32.0 + 4) * inputs * inputs;
  cpu::parallel_for(mine.size(), 1, cycles, [&](Range part) {
    for (Index k = part.begin; k < part.end; ++k) {
      cholesky(square(mine.begin + k), [&] {
        if (part.begin == 0) poll();  // only the calling thread may
      });
    }
  });
}

template <class T>
void Hessian<T>::solve(std::span<T* const> vectors, const Ranks& ranks) const {
  // Row k·count + v is output k's part of vector v.
  const Index count = std::ssize(vectors);
  cpu::Scratch scratch;
  const Matrix rows = Matrix::packed(scratch.zeros<T>(outputs * count * inputs), kDType<T>,
                                     outputs * count, inputs);
  const auto rows_of = [&](Index v) {
    return Matrix{rows.at<T>(v), rows.dtype, outputs, inputs, count * inputs, 1};
  };
  const auto columns_of = [&](Index v) {
    return Matrix::packed(vectors[v], rows.dtype, inputs, outputs);
  };

  const Range mine = share(outputs, ranks.rank, ranks.size);
  for (Index v = 0; v < count; ++v) {
    if (centred) centre_rows(vectors[v], inputs, outputs);
    cpu::device().convert({columns_of(v).transposed().row_range(mine), rows_of(v).row_range(mine)});
  }
  cpu::parallel_for(mine.size(), 1, 0.25 * mine.size() * count * inputs * inputs, [&](Range part) {
    const Index group = block_count == 1 ? part.size() : 1, end = mine.begin + part.end;
    for (Index k = mine.begin + part.begin; k < end; k += group) {
      cholesky_solve(square(k), rows.row_range({k * count, (k + group) * count}));
    }
  });
  ranks.sum(rows);
  for (Index v = 0; v < count; ++v) {
    cpu::device().convert({rows_of(v).transposed(), columns_of(v)});
    if (centred) centre_rows(vectors[v], inputs, outputs);
  }
}

template struct Hessian<float>;
template struct Hessian<double>;

}  // namespace fastlin
