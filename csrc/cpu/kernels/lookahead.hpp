#pragma once

#include "cpu/kernels/simd.hpp"

namespace fastlin::cpu::FASTLIN_ISA {

// Pulls the next chunk of rows into L2 a little at a time, from inside the FMA loops of this one,
// so that memory and arithmetic work at once.
class Lookahead {
 public:
  // More than this would leave L2 again before its turn.
  static constexpr Index kMostBytes = 512 << 10;

  // Fetches nothing.
  FASTLIN_INLINE Lookahead() = default;

  // Paced to fetch `bytes` of each of the `count` rows within `ticks` ticks.
  FASTLIN_INLINE Lookahead(const void* const* rows, Index count, Index bytes, Index ticks)
      : next_(rows), last_(rows + count), bytes_(bytes) {
    if (count == 0) return;
    step_ = min(ceil_div(count * (bytes + kCacheLine + kCacheLine / 2), max<Index>(ticks, 1)),
                kCacheLine);
    advance();
  }

  FASTLIN_INLINE bool done() const { return step_ == 0; }

  template <int Times>
  FASTLIN_INLINE void tick() {
    __builtin_prefetch(reinterpret_cast<const void*>(at_), 0, 2);
    at_ += step_;
    if (__builtin_expect(at_ >= end_, 0)) advance();
    if constexpr (Times > 1) tick<Times - 1>();
  }

 private:
  FASTLIN_INLINE void advance() {
    if (next_ == last_) {
      at_ -= step_;
      step_ = 0;
      return;
    }
    const auto row = reinterpret_cast<std::uintptr_t>(*next_++);
    at_ = row & -kCacheLine;
    end_ = (row + bytes_ + kCacheLine - 1) & -kCacheLine;
  }

  // With nothing to fetch it stays on a mapped address: null would walk the page tables every time.
  std::uintptr_t at_ = reinterpret_cast<std::uintptr_t>(&kCacheLine), end_ = UINTPTR_MAX;
  Index step_ = 0;
  const void* const* next_ = nullptr;
  const void* const* last_ = nullptr;
  Index bytes_ = 0;
};

}  // namespace fastlin::cpu::FASTLIN_ISA
