// The product of a dense array that is mostly zeros: pixels on a blank ground, one-hot columns, or
// a ReLU's outputs. A block of b, as deep as a word has bits, stays in L1. Each row of a has a word
// that marks its non-zeros there, and only those rows of the block are added to its row of c.
#include "cpu/kernels/gemm.hpp"
#include "cpu/kernels/spans.hpp"
#include "cpu/scratch.hpp"

namespace fastlin::cpu::FASTLIN_ISA {
namespace {

using Word = std::uint64_t;
static_assert(8 * sizeof(Word) == kSkippingDepth);

// Sets a bit in each row's word for each of its non-zeros. a has contiguous rows.
template <class T>
void mark_along_rows(const Matrix a, Word* words) {
  for (Index i = 0; i < a.rows; ++i) {
    const T* row = a.at<T>(i);
    Word word = 0;
    for_vectors<T>({0, a.cols}, [&](auto slot) FASTLIN_LAMBDA {
      word |= Word{nonzero_lanes<T>(slot.read(row))} << slot.offset;
    });
    words[i] = word;
  }
}

// The same from contiguous columns, for a vector of rows at a time. `words` is padded to vectors.
template <class T>
void mark_along_columns(const Matrix a, Word* words) {
  using Bits = VecLike<std::conditional_t<sizeof(T) == 4, std::uint32_t, Word>, T>;
  for_vectors<T>({0, a.rows}, [&](auto slot) FASTLIN_LAMBDA {
    VecLike<Word, T> marks{};
    for_chunks({0, a.cols}, 8 * sizeof(T), [&](Range piece) FASTLIN_LAMBDA {
      Bits found{}, bit = found + 1;
      for (Index k = piece.begin; k < piece.end; ++k, bit += bit) {
        found = slot.read(a.at<T>(0, k)) != 0 ? found | bit : found;
      }
      marks |= __builtin_convertvector(found, VecLike<Word, T>) << piece.begin;
    });
    __builtin_memcpy(words + slot.offset, &marks, sizeof(marks));
  });
}

// `op` is one block, and its b has at most Vectors vectors in a row.
template <class T, int Vectors>
__attribute__((noinline)) void multiply_block(const Matmul& op, const Word* words, T* packed,
                                              const Matrix& next_b, Fetcher& fetcher) {
  constexpr Index W = kWidth<T>;
  const Matrix a = op.a, b = op.b, c = op.c;
  const Index last = c.cols - (Vectors - 1) * W;
  for (Index k = 0; k < b.rows; ++k) {
    FASTLIN_UNROLL
    for (int v = 0; v < Vectors; ++v)
      store(packed + (k * Vectors + v) * W, load_strip<Vectors>(b.at<T>(k), v, last));
  }

  const bool accumulate = op.accumulate;
  for (Index i = 0; i < c.rows; ++i) {
    if (i < next_b.rows) prefetch_to_l2(next_b.at<T>(i), next_b.cols * sizeof(T));
    fetcher.fetch();
    if (accumulate && words[i] == 0) continue;
    const T* factors = a.at<T>(i);
    T* row = c.at<T>(i);
    Vec<T> sums[Vectors] = {};
    for (Word left = words[i]; left != 0; left &= left - 1) {
      const Index k = __builtin_ctzll(left);
      const Vec<T> factor = broadcast(factors[k * a.col_stride]);
      const T* values = in_scalar_register(packed + k * Vectors * W);
      FASTLIN_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[v] += factor * load(values + v * W);
    }
    FASTLIN_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      if (accumulate) sums[v] += load_strip<Vectors>(row, v, last);
      store_strip<Vectors>(row, v, last, sums[v]);
    }
  }
}

}  // namespace

template <class T>
double nonzero_share(const Matrix& a) {
  // Samples follow the low-discrepancy R2 sequence, so that no pattern in the columns, such as an
  // image's width, can bias them.
  constexpr std::uint64_t kSamples = 64, kDown = 0xc13fa9a9, kAcross = 0x91e10da5;
  const Matrix rows = a.col_stride == 1 ? a : a.transposed();
  const Index width = min<Index>(rows.cols, kWidth<T>);
  const auto place = [](std::uint64_t turn, Index places) {
    return Index(std::uint32_t(turn) * 0x1p-32 * double(places));
  };
  Index found = 0;
  for (std::uint64_t i = 0; i < kSamples; ++i) {
    const T* at =
        rows.at<T>(place(i * kDown, rows.rows), place(i * kAcross, rows.cols - width + 1));
    found += __builtin_popcount(nonzero_lanes<T>(load_first(at, width)));
  }
  return double(found) / double(kSamples * width);
}

template <class T>
void gemm_skipping_zeros(const Matmul& op) {
  constexpr Index W = kWidth<T>;
  const Index m = op.c.rows, n = op.c.cols, k = op.a.cols;
  const Index panels = ceil_div(n, kSkippingVectors * W);
  Scratch scratch;
  T* packed = scratch.take<T>(kSkippingDepth * kSkippingVectors * W);
  Word* words = scratch.take<Word>(round_up(m, W));
  Fetcher fetcher(op.upcoming, m * panels * ceil_div(k, kSkippingDepth), scratch);
  const auto block_of_b = [&](Index first, Index panel) {
    if (panel == panels) first += kSkippingDepth, panel = 0;
    return op.b.row_range({min(first, k), min(first + kSkippingDepth, k)})
        .col_range(share(n, panel, panels, W));
  };

  for_chunks({0, k}, kSkippingDepth, [&](Range inner) {
    const Matrix a = op.a.col_range(inner);
    a.col_stride == 1 ? mark_along_rows<T>(a, words) : mark_along_columns<T>(a, words);
    for (Index panel = 0; panel < panels; ++panel) {
      const Matmul block{a, block_of_b(inner.begin, panel),
                         op.c.col_range(share(n, panel, panels, W)),
                         op.accumulate || inner.begin > 0};
      with_constant<kSkippingVectors>(ceil_div(block.c.cols, W), [&]<int Vectors>() FASTLIN_LAMBDA {
        multiply_block<T, Vectors>(block, words, packed, block_of_b(inner.begin, panel + 1),
                                   fetcher);
      });
    }
  });
  finish<T>(op);
}

template double nonzero_share<float>(const Matrix&);
template double nonzero_share<double>(const Matrix&);
template void gemm_skipping_zeros<float>(const Matmul&);
template void gemm_skipping_zeros<double>(const Matmul&);

}  // namespace fastlin::cpu::FASTLIN_ISA
