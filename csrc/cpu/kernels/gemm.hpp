// The serial pieces of `matmul`.
#pragma once

#include "core/operations.hpp"
#include "cpu/kernels/skinny.hpp"
#include "cpu/scratch.hpp"

namespace fastlin::cpu::FASTLIN_ISA {

// A tile is 6 rows of 2 vectors in 16 registers (12 sums, 2 vectors of b and one broadcast of a),
// and 6 of 4 in 32. Either keeps two FMA units of latency 4 busy, with fewer loads than FMAs.
inline constexpr int kTileRows = 6;
inline constexpr int kTileVectors = kRegisters >= 32 ? 4 : 2;

// The size of a block of b when zeros are skipped. Eight sums keep both FMA units busy.
inline constexpr Index kSkippingDepth = 64;
inline constexpr int kSkippingVectors = 8;

// Whether it is too large to expect in a cache.
template <class T>
FASTLIN_INLINE bool is_in_memory(const Matrix& x) {
  return x.size() * sizeof(T) > cost::kStaysInL3;
}

// The same operation on a block of c.
FASTLIN_INLINE Matmul block_of(const Matmul& op, Range rows, Range cols) {
  Matmul part = op;
  part.a = op.a.row_range(rows);
  part.b = op.b.col_range(cols);
  part.c = op.c.row_range(rows).col_range(cols);
  part.saved = op.saved.row_range(rows).col_range(cols);
  if (op.bias) part.bias = static_cast<const char*>(op.bias) + cols.begin * size_of(op.c.dtype);
  part.upcoming = {};
  return part;
}

// Fetches upcoming rows in a short burst beside each tile.
struct Fetcher {
  Lookahead lookahead;
  Index burst = 0;

  FASTLIN_INLINE Fetcher(const Upcoming& upcoming, Index tiles, Scratch& scratch) {
    const auto& [from, rows] = upcoming;
    if (rows.count == 0 || !from.has_contiguous_rows()) return;
    const void** list = scratch.take<const void*>(rows.count + kDotRows);
    list_rows(from, rows, list);
    const Index bytes = from.cols * size_of(from.dtype);
    lookahead = {list, rows.count, bytes, 1};
    // A longer burst would fill the queue of misses, and stall the tile behind it.
    burst = min<Index>(ceil_div(rows.count * (bytes / kCacheLine + 2), tiles), 24);
  }

  FASTLIN_INLINE void fetch() {
    for (Index i = 0; i < burst && !lookahead.done(); ++i) lookahead.tick<1>();
  }
};

// The whole operation, by tiles of outer products. The inner dimension is not empty.
template <class T>
void gemm(const Matmul& op);

// The same, with a and b rounded to bfloat16, as they may also be stored. c holds float32.
void gemm_bf16(const Matmul& op);

// The same, at a cost in proportion to c's columns, however few. a has contiguous rows.
template <class T>
void gemm_narrow(const Matmul& op);

// The same, at a cost in proportion to a's non-zeros. b has contiguous rows, and a contiguous rows
// or columns.
template <class T>
void gemm_skipping_zeros(const Matmul& op);
// An estimate for such an a, from a fixed sample.
template <class T>
double nonzero_share(const Matrix& a);

// Applies the bias and the activation, or its derivative, to a c that holds the product.
template <class T>
void finish(const Matmul& op);

}  // namespace fastlin::cpu::FASTLIN_ISA
