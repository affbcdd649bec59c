// How a matrix product's operands reach shared memory.
//
// Both operands are "lines" along k: the rows of a and the columns of b. Each step brings 16 values
// of every line through registers into shared memory. There they have one layout whatever their
// strides were, so one inner loop serves every transposition.
//
// The unit is a patch: four values of each of two neighbouring lines, in two packs.
#pragma once

#include "cuda/kernels/values.cuh"

namespace fastlin::cuda {

inline constexpr int kStep = 16;
inline constexpr int kQuadsPerStep = kStep / kQuad;

// The order within a patch of the lines x and y. The tensor cores want a's interleaved and b's by
// line, and then a pack goes from shared memory to them with no move between registers.
enum class Order : std::uint8_t {
  by_line,      // x0 x1 x2 x3, y0 y1 y2 y3
  interleaved,  // x0 y0 x1 y1, x2 y2 x3 y3
};

template <class T>
struct Patch {
  Pack<T, kQuad> packs[2];

  __device__ __forceinline__ T& at(Order order, int line, int k) {
    return order == Order::by_line ? packs[line].at[k] : packs[k / 2].at[k % 2 * 2 + line];
  }
};

// Where a pack lies in shared memory. With the exchange of packs, the 32 banks are covered once by
// the same pack of eight neighbouring pairs of lines, and by the four quads of two pairs.
__device__ __forceinline__ int slot(int pair, int quad, int pack) {
  return pair * 2 * kQuadsPerStep + ((2 * quad + pack) ^ (pair & 7));
}

// A thread's share of moving one operand's lines, to be stored in `kOrder`.
template <class T, int Lines, int Threads, Order kOrder>
class Mover {
 public:
  // `lines` has a row for each line. Those past its end repeat earlier ones, and are never stored.
  // It starts to read the last step of `depth`, filled out with zeros, so all the others are whole.
  __device__ Mover(const Matrix& lines, Index first_line, Range depth)
      : stride_(lines.col_stride), access_(access_for(lines, first_line)) {
    const Index last_step = (depth.size() - 1) / kStep * kStep;
#pragma unroll
    for (int i = 0; i < kMoves; ++i) {
      const bool along_k = stride_ == 1;  // neighbouring threads read neighbouring memory
      const int pair = along_k ? move(i) / kQuadsPerStep : move(i) % (Lines / 2);
      const int quad = along_k ? move(i) % kQuadsPerStep : move(i) / (Lines / 2);
      const Index line = min(first_line + 2 * pair, (lines.rows - 1) / 2 * 2);
      Move& move = moves_[i];
      move.next = lines.at<T>(line, depth.begin + quad * kQuad);
      move.gap = line + 1 < lines.rows ? lines.row_stride : 0;
      move.slot = slot(pair, quad, 0);

      const int left = has(i) ? int(depth.size() - last_step) - quad * kQuad : 0;
#pragma unroll
      for (int j = 0; j < 2 * kQuad; ++j) {
        const int second = access_ == Access::pairs ? j % 2 : j / kQuad;
        const int k = access_ == Access::pairs ? j / 2 : j % kQuad;
        move.held.packs[j / kQuad].at[j % kQuad] =
            k < left ? move.next[second * move.gap + (last_step + k) * stride_] : T(0);
      }
    }
  }

  // Starts to read the next whole step. Nothing here uses a value, since that would wait for it.
  __device__ __forceinline__ void load() {
#pragma unroll
    for (int i = 0; i < kMoves; ++i) {
      if (!has(i)) continue;
      auto& [held, next, gap, _] = moves_[i];
      if (access_ == Access::quads) {
        held.packs[0] = *reinterpret_cast<const Pack<T, kQuad>*>(next);
        held.packs[1] = *reinterpret_cast<const Pack<T, kQuad>*>(next + gap);
      } else if (access_ == Access::pairs) {
#pragma unroll
        for (int k = 0; k < kQuad; ++k) {
          const auto pair = *reinterpret_cast<const Pack<T, 2>*>(next + k * stride_);
          held.at(Order::interleaved, 0, k) = pair.at[0];
          held.at(Order::interleaved, 1, k) = pair.at[1];
        }
      } else {
#pragma unroll
        for (int k = 0; k < kQuad; ++k) {
          held.at(Order::by_line, 0, k) = next[k * stride_];
          held.at(Order::by_line, 1, k) = next[k * stride_ + gap];
        }
      }
      next += kStep * stride_;
    }
  }

  // Stores prepare(value) for each value that was last read.
  template <class Prepare>
  __device__ __forceinline__ void store(Pack<T, kQuad>* shared, Prepare prepare) const {
#pragma unroll
    for (int i = 0; i < kMoves; ++i) {
      if (!has(i)) continue;
      Patch<T> held = moves_[i].held, patch;
#pragma unroll
      for (int j = 0; j < 2 * kQuad; ++j) {
        T& value = held.packs[j / kQuad].at[j % kQuad];
        value = prepare(value);
      }
#pragma unroll
      for (int j = 0; j < 2 * kQuad; ++j) {
        const int line = j % 2, k = j / 2;
        patch.at(kOrder, line, k) = access_ == Access::pairs ? held.at(Order::interleaved, line, k)
                                                             : held.at(Order::by_line, line, k);
      }
      shared[moves_[i].slot] = patch.packs[0];
      shared[moves_[i].slot ^ 1] = patch.packs[1];
    }
  }

 private:
  static constexpr int kPatches = Lines / 2 * kQuadsPerStep, kMoves = ceil_div(kPatches, Threads);

  // What one instruction can read: a line's quad, a value of both lines, or a single value.
  enum class Access : int { quads, pairs, values };

  struct Move {
    Patch<T> held;  // interleaved if it was read in pairs, and otherwise by line
    const T* next;
    Index gap;  // from the first line to the second
    int slot;
  };

  __device__ static int move(int i) { return threadIdx.x + i * Threads; }
  __device__ static bool has(int i) { return kPatches % Threads == 0 || move(i) < kPatches; }

  __device__ static Access access_for(const Matrix& lines, Index first_line) {
    const auto aligned = [&](Index stride, std::size_t bytes) {
      return (reinterpret_cast<std::uintptr_t>(lines.data) | stride * sizeof(T)) % bytes == 0;
    };
    if (lines.col_stride == 1 && aligned(lines.row_stride, alignof(Pack<T, kQuad>))) {
      return Access::quads;
    }
    const bool paired = lines.rows % 2 == 0 || first_line + Lines <= lines.rows;
    return paired && lines.row_stride == 1 && aligned(lines.col_stride, alignof(Pack<T, 2>))
               ? Access::pairs
               : Access::values;
  }

  Index stride_;
  Access access_;
  Move moves_[kMoves];
};

}  // namespace fastlin::cuda
