// Math<V> for vectors, good to a few units in the last place. NaN in gives NaN out.
#pragma once

#include <limits>

#include "core/math.hpp"
#include "cpu/kernels/simd.hpp"

namespace fastlin::cpu::FASTLIN_ISA {

template <class T>
struct VectorMath {
  using Scalar = T;
  using V = Vec<T>;
  using Bits = VecLike<std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>, T>;

  static constexpr bool kSingle = sizeof(T) == 4;
  static constexpr int kFraction = std::numeric_limits<T>::digits - 1;
  static constexpr int kBias = std::numeric_limits<T>::max_exponent - 1;
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();
  // ln 2 in two parts, the first so short that its product with an exponent is exact.
  static constexpr T kLn2High = T(kSingle ? 0x1.63p-1 : 0x1.62e42feep-1);
  static constexpr T kLn2Low = T(kSingle ? -2.1219444005469058e-4 : 1.90821492927058770002e-10);
  // Adding this rounds to an integer, which then sits in the low bits.
  static constexpr T kRounder = T(1.5) * T(1ull << kFraction);

  FASTLIN_INLINE static V abs(V x) { return bit_cast<V>(bit_cast<Bits>(x) & ~sign_bit()); }

  FASTLIN_INLINE static V sqrt(V x) {
#if defined(FASTLIN_AVX512)
    if constexpr (kSingle) return _mm512_maskz_sqrt_ps(0xffff, x);
    if constexpr (!kSingle) return _mm512_maskz_sqrt_pd(0xff, x);
#elif defined(FASTLIN_AVX2)
    if constexpr (kSingle) return _mm256_sqrt_ps(x);
    if constexpr (!kSingle) return _mm256_sqrt_pd(x);
#else
    FASTLIN_UNROLL
    for (int i = 0; i < kWidth<T>; ++i) x[i] = T(__builtin_sqrt(x[i]));
    return x;
#endif
  }

  // Gives 0 where the result would be denormal, and infinity from 2^(kBias + 1/2) on.
  FASTLIN_INLINE static V exp(V x) { return x > kExpHighest ? broadcast(kInfinity) : decay(x); }

  // exp(x) for x that cannot overflow. Loops over it are bound by its latency, so the range is
  // checked beside the arithmetic rather than clamped before it.
  FASTLIN_INLINE static V decay(V x) {
    const auto [power, rest] = split_exp(x);
    return x < kExpLowest ? V{} : power * (rest + T(1));
  }

  // For x that is 0, normal or infinite.
  FASTLIN_INLINE static V log(V x) {
    // x = 2^e × m with m in [√½, √2), and ln m = 2 atanh(s) for s = (m - 1) / (m + 1).
    const Bits one = bit_cast<Bits>(broadcast(T(1)));
    const Bits root_half = bit_cast<Bits>(broadcast(T(0.70710678118654752440)));
    const Bits biased = (bit_cast<Bits>(x) + (one - root_half)) >> kFraction;
    const V m = bit_cast<V>(bit_cast<Bits>(x) - (biased << kFraction) + one);
    const V e = bit_cast<V>(biased + bit_cast<Bits>(broadcast(kRounder))) - (kRounder + kBias);
    const V s = (m - T(1)) / (m + T(1)), s2 = s * s;
    constexpr int kTerms = kSingle ? 4 : 10;
    V series = broadcast(T(2) / T(2 * kTerms + 1));
    FASTLIN_UNROLL
    for (int k = kTerms - 1; k >= 0; --k) series = series * s2 + T(2) / T(2 * k + 1);
    const V result = e * kLn2High + (s * series + e * kLn2Low);
    const V special = x == T(0) ? broadcast(-kInfinity) : (x > T(0) ? x : broadcast(kNaN));
    return ((x > T(0)) & (x < kInfinity)) ? result : special;
  }

  // For finite x > -1. The quotient restores what rounding 1 + x lost.
  FASTLIN_INLINE static V log1p(V x) {
    const V sum = T(1) + x;
    return log(sum) + (x - (sum - T(1))) / sum;
  }

  FASTLIN_INLINE static V tanh(V x) {
    const auto [power, rest] = split_exp(max(T(-2) * abs(x), broadcast(kExpLowest)));
    const V expm1 = power * rest + (power - T(1));
    const V magnitude = abs(expm1 / (expm1 + T(2)));
    return bit_cast<V>(bit_cast<Bits>(magnitude) | (bit_cast<Bits>(x) & sign_bit()));
  }

 private:
  static constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();
  // At these limits split_exp's exponent field is all zeros or all ones: power is 0 or infinity.
  static constexpr T kLn2 = T(0.69314718055994530942);
  static constexpr T kExpLowest = -kBias * kLn2, kExpHighest = (kBias + 1) * kLn2;

  FASTLIN_INLINE static Bits sign_bit() { return bit_cast<Bits>(broadcast(T(-0.0))); }

  // exp(x) = power × (1 + rest), where power is one of two.
  struct SplitExp {
    V power, rest;
  };

  template <int N>
  static constexpr T kInverseFactorial = [] {
    double product = 1;
    for (int i = 2; i <= N; ++i) product *= i;
    return T(1 / product);
  }();

  // Σ r^(n - From) / n! for n in [From, To], two terms at a time to halve the chain.
  template <int From, int To>
  FASTLIN_INLINE static V taylor(V r) {
    if constexpr (From == To) {
      return broadcast(kInverseFactorial<To>);
    } else {
      const V pair = r * kInverseFactorial<From + 1> + kInverseFactorial<From>;
      return taylor<From + 2, To>(r) * (r * r) + pair;
    }
  }

  FASTLIN_INLINE static SplitExp split_exp(V x) {
    const V rounded = x * T(1.44269504088896340736) + (kRounder + kBias);
    const V n = rounded - (kRounder + kBias);
    const V r = x - n * kLn2High - n * kLn2Low;
    const V power = bit_cast<V>(bit_cast<Bits>(rounded) << kFraction);
    return {power, r * taylor<1, kSingle ? 7 : 13>(r)};
  }
};

}  // namespace fastlin::cpu::FASTLIN_ISA

template <>
struct fastlin::Math<fastlin::cpu::FASTLIN_ISA::Vec<float>> : cpu::FASTLIN_ISA::VectorMath<float> {
};
template <>
struct fastlin::Math<fastlin::cpu::FASTLIN_ISA::Vec<double>>
    : cpu::FASTLIN_ISA::VectorMath<double> {};
