// How the fused pass reads a chunk of rows and multiplies it, forward and then backward. Outputs
// are transposed, a row for each, and so are the weights.
#pragma once

#include "cpu/kernels/copy.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/skinny.hpp"
#include "cpu/scratch.hpp"

namespace fastlin::cpu::FASTLIN_ISA {

// One worker's features, and what is to be done with them.
struct ChunkSource {
  Matrix x;
  Standardizer standardizer;  // unless it is folded into the weights
  bool in_place;              // whether x can be multiplied as it is
  bool backward;
  Index outputs;
  Index chunk;  // the most rows in one
};

// Vectors run along each row.
template <class T>
class RowChunks {
 public:
  static constexpr bool kCanStep = true;

  static bool can_read(const Matrix& x, Selection) { return x.has_contiguous_rows(); }
  static Index rows_in_chunk(Index inputs, Index, bool) { return chunk_rows(inputs * sizeof(T)); }

  RowChunks(const ChunkSource& source, Selection first, Scratch& scratch) : source_(source) {
    list_ = scratch.take<const void*>(source.chunk);
    next_list_ = scratch.take<const void*>(source.chunk);
    list_rows(source.x, first, next_list_);
    together_ = source.chunk;
    if (source.in_place) return;

    // Rows of another type, layout or scale are converted into a buffer: where that is cheap, a few
    // at a time, to be multiplied while they are still in L1.
    const Index stride = padded_stride<T>(source.x.cols);
    staged_ = {
        scratch.zeros<T>(source.chunk * stride), kDType<T>, source.chunk, source.x.cols, stride, 1};
    staged_list_ = scratch.take<const void*>(source.chunk);
    list_rows(staged_, Selection::all(source.chunk), staged_list_);
    if (source.x.has_contiguous_rows()) {
      together_ = max<Index>((8 << 10) / sizeof(T) / stride / kDotRows, 1) * kDotRows;
    }
  }

  // `chunk` is the last call's `next`.
  void forward(Selection chunk, Selection next, const Matrix& weights, const Matrix& outputs) {
    const void** const spare = list_;
    list_ = next_list_;
    next_list_ = spare;
    look_ahead(chunk, next);
    rows_ = {staged_ ? staged_list_ : list_, chunk.count, source_.x.cols};
    for (Index i = 0; i < chunk.count; i += together_) {
      const Range part{i, min(i + together_, chunk.count)};
      if (staged_) {
        gather_rows<T>(
            {source_.x, chunk.part(part), source_.standardizer, staged_.row_range(part)});
      }
      dot_rows<T>(weights, {rows_.rows + i, part.size(), rows_.width}, outputs.col_range(part),
                  lookahead_);
    }
  }

  void backward(const Matrix& delta, const Matrix& gradient, bool accumulate) {
    combine_rows(delta, rows_, gradient, T(1), T(!accumulate), lookahead_);
  }

  // In place of `backward`: a plain step goes straight from the registers into the weights.
  void step(const Matrix& delta, const Matrix& weights, T lr, T l2) {
    combine_rows(delta, rows_, weights, -lr, lr * l2, lookahead_);
  }

 private:
  void look_ahead(Selection chunk, Selection next) {
    const Matrix& x = source_.x;
    list_rows(x, next, next_list_);
    if (!x.has_contiguous_rows() || next.count == 0) return;
    Index ticks = dot_ticks<T>(source_.outputs, chunk.count, x.cols);
    if (source_.backward) ticks += combine_ticks<T>(source_.outputs, chunk.count, x.cols);
    const Index bytes = x.cols * size_of(x.dtype);
    // A chunk that overflows L2 is still worth prefetching during the backward product, when
    // memory would otherwise be idle.
    if (!source_.backward && next.count * bytes > Lookahead::kMostBytes) {
      lookahead_ = {};
      return;
    }
    if (!next.order && x.is_packed()) {  // consecutive rows are one long run
      lookahead_ = {next_list_, 1, next.count * bytes, ticks};
      return;
    }
    // One touch of each scattered row now lets their page walks overlap.
    for (Index i = 0; next.order && i < next.count; ++i) __builtin_prefetch(next_list_[i], 0, 2);
    lookahead_ = {next_list_, next.count, bytes, ticks};
  }

  ChunkSource source_;
  const void **list_, **next_list_, **staged_list_ = nullptr;
  Matrix staged_;
  Index together_;
  RowList<T> rows_{};
  Lookahead lookahead_;
};

// Vectors run down each column: for column-major data, and for rows too short to fill a vector.
template <class T>
class ColumnChunks {
 public:
  static constexpr bool kCanStep = false;

  static bool can_read(const Matrix& x, Selection rows) { return x.row_stride == 1 && !rows.order; }

  // Each column's piece must be long enough to stream, and the outputs must stay near L1. Rows
  // that are needed again, or converted, should also stay in L2.
  static Index rows_in_chunk(Index inputs, Index outputs, bool kept) {
    Index rows = (64 << 10) / sizeof(T) / (outputs + 3);
    if (kept) rows = min<Index>(rows, cost::kStaysInL2 / sizeof(T) / inputs);
    return max<Index>(rows / 32 * 32, 128);
  }

  ColumnChunks(const ChunkSource& source, Selection, Scratch& scratch) : source_(source) {
    if (source.in_place) return;
    const Index stride = padded_stride<T>(source.chunk);
    staged_ = {
        scratch.take<T>(source.x.cols * stride), kDType<T>, source.chunk, source.x.cols, 1, stride};
  }

  void forward(Selection chunk, Selection, const Matrix& weights, const Matrix& outputs) {
    if (staged_) {
      rows_ = staged_.row_range({0, chunk.count});
      gather_columns<T>({source_.x, chunk, source_.standardizer, rows_});
    } else {
      rows_ = source_.x.row_range({chunk.first, chunk.first + chunk.count});
    }
    matmul_serially<T>({weights, rows_.transposed(), outputs});
  }

  void backward(const Matrix& delta, const Matrix& gradient, bool accumulate) {
    matmul_serially<T>({delta, rows_, gradient, accumulate});
  }

 private:
  ChunkSource source_;
  Matrix staged_, rows_;
};

}  // namespace fastlin::cpu::FASTLIN_ISA
