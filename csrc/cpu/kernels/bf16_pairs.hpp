// AVX512-BF16 multiplies two pairs of bfloat16 in each lane and adds both products to a float32
// sum, so one instruction takes two steps of a product's inner dimension. A pair has the size of a
// float, and is stored and moved as one.
//
// The two instructions are written as assembly, so that the AVX-512 kernels need no second build
// for them. Other instruction sets have a slow, portable form, which only the tests use.
#pragma once

#include "cpu/kernels/simd_convert.hpp"

namespace fastlin::cpu::FASTLIN_ISA {

struct Bf16Pairs {
  using Real = float;

  // Rounds to nearest, ties to even.
  FASTLIN_INLINE static Vec<float> pair(Vec<float> low, Vec<float> high) {
#if defined(FASTLIN_AVX512)
    constexpr int W = kWidth<float>;
    Vec<std::uint16_t> both;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(low), "v"(high));
    return bit_cast<Vec<float>>(shuffle<[](int i) { return i / 2 + i % 2 * W; }>(both, both));
#else
    return bit_cast<Vec<float>>(widen(round_to(BFloat16{}, low)) | widen(round_to(BFloat16{}, high))
                                                                       << 16);
#endif
  }

  FASTLIN_INLINE static Vec<float> factor(const float* at) {
    return bit_cast<Vec<float>>(broadcast(load_bytes<std::uint32_t>(at)));
  }

  FASTLIN_INLINE static Vec<float> multiply_add(Vec<float> sum, Vec<float> a, Vec<float> b) {
#if defined(FASTLIN_AVX512)
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return sum + high(a) * high(b) + low(a) * low(b);
#endif
  }

 private:
  FASTLIN_INLINE static Vec<float> high(Vec<float> pairs) {
    return bit_cast<Vec<float>>(bit_cast<Words>(pairs) & 0xffff0000);
  }
  FASTLIN_INLINE static Vec<float> low(Vec<float> pairs) {
    return bit_cast<Vec<float>>(bit_cast<Words>(pairs) << 16);
  }
};

// Pairs each column of the first half of `from` with that of the second half, or with zeros at an
// odd end. Any pairing gives the same product if a and b agree on it, and this one is elementwise
// in every layout.
//
// `from` holds float32 or bfloat16. `to` has half its columns, rounded up, and contiguous rows or
// columns, which are padded with zeros to whole vectors.
void pair_columns(const Matrix& from, const Matrix& to);

}  // namespace fastlin::cpu::FASTLIN_ISA
