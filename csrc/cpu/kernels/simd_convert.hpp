// Loads that widen any stored type to float or double, and stores that round back.
#pragma once

#include "cpu/kernels/simd.hpp"

namespace fastlin::cpu::FASTLIN_ISA {

using Words = VecLike<std::uint32_t, float>;
using HalfWords = VecLike<std::uint16_t, float>;

FASTLIN_INLINE Words widen(HalfWords bits) {
#if defined(FASTLIN_AVX512)
  return bit_cast<Words>(_mm512_maskz_cvtepu16_epi32(0xffff, bit_cast<__m256i>(bits)));
#elif defined(FASTLIN_AVX2)
  return bit_cast<Words>(_mm256_cvtepu16_epi32(bit_cast<__m128i>(bits)));
#else
  return __builtin_convertvector(bits, Words);
#endif
}

using Bytes = VecLike<std::uint8_t, float>;

FASTLIN_INLINE Vec<float> to_float(std::uint8_t, Bytes bytes) {
  using Ints = VecLike<std::int32_t, float>;
#if defined(FASTLIN_AVX512)
  const auto ints = bit_cast<Ints>(_mm512_maskz_cvtepu8_epi32(0xffff, bit_cast<__m128i>(bytes)));
#elif defined(FASTLIN_AVX2)
  const auto ints =
      bit_cast<Ints>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(bit_cast<long long>(bytes))));
#else
  const auto ints = __builtin_convertvector(__builtin_convertvector(bytes, HalfWords), Ints);
#endif
  return __builtin_convertvector(ints, Vec<float>);
}

FASTLIN_INLINE Vec<float> to_float(BFloat16, HalfWords stored) {
  return bit_cast<Vec<float>>(widen(stored) << 16);
}

FASTLIN_INLINE Vec<float> to_float(Float16, HalfWords stored) {
#if defined(FASTLIN_AVX512)
  return _mm512_maskz_cvtph_ps(0xffff, bit_cast<__m256i>(stored));
#elif defined(FASTLIN_AVX2)
  return _mm256_cvtph_ps(bit_cast<__m128i>(stored));
#else
  const Words half = widen(stored);
  const Words exponent = half & 0x7c00;
  Words bits = ((half & 0x7fff) << 13) + ((127 - 15) << 23);
  bits = exponent == 0x7c00 ? bits | 0x7f800000 : bits;
  // A subnormal is read as 2^-14 more than itself, so that no float32 denormal is involved.
  const Vec<float> subnormal = bit_cast<Vec<float>>(bits + (1 << 23)) - 0x1p-14f;
  bits = exponent == 0 ? bit_cast<Words>(subnormal) : bits;
  return bit_cast<Vec<float>>(bits | ((half & 0x8000) << 16));
#endif
}

// Both round to nearest, ties to even.
FASTLIN_INLINE HalfWords round_to(BFloat16, Vec<float> value) {
  const Words bits = bit_cast<Words>(value);
  const Words rounded = value == value ? bits + 0x7fff + ((bits >> 16) & 1) : bits | 0x400000;
#if defined(FASTLIN_AVX2)
  const auto high = bit_cast<__m256i>(rounded >> 16);
  return bit_cast<HalfWords>(
      _mm_packus_epi32(_mm256_castsi256_si128(high), _mm256_extracti128_si256(high, 1)));
#else
  return __builtin_convertvector(rounded >> 16, HalfWords);
#endif
}

FASTLIN_INLINE HalfWords round_to(Float16, Vec<float> value) {
#if defined(FASTLIN_AVX512)
  return bit_cast<HalfWords>(_mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT));
#elif defined(FASTLIN_AVX2)
  return bit_cast<HalfWords>(_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
#else
  const Words sign = bit_cast<Words>(value) & 0x80000000, bits = bit_cast<Words>(value) ^ sign;
  const Vec<float> magnitude = bit_cast<Vec<float>>(bits);
  const Words normal = (bits - ((127 - 15) << 23) + 0xfff + ((bits >> 13) & 1)) >> 13;
  // Next to 0.5, float32's last place is float16's smallest subnormal: the addition rounds.
  const Words subnormal = bit_cast<Words>(magnitude + 0.5f) - 0x3f000000;
  Words half = magnitude < 0x1p-14f ? subnormal : normal;
  half = magnitude >= 65536.0f ? Words{} + 0x7c00 : half;
  half = value == value ? half : Words{} + 0x7e00;
  return __builtin_convertvector(half | (sign >> 16), HalfWords);
#endif
}

// As many S as Vec<T> has T, with 16-bit floats as their bits.
template <class S, class T>
using Stored = VecLike<std::conditional_t<sizeof(S) == 2, std::uint16_t, S>, T>;

// A vector of as many lanes as `To` has: the first of `from`, and then any values.
template <class To, class From>
FASTLIN_INLINE To resized(From from) {
  constexpr int kFrom = sizeof(From) / sizeof(ScalarOf<From>);
  return [&]<int... I>(std::integer_sequence<int, I...>) FASTLIN_LAMBDA {
    return __builtin_shufflevector(from, from, (I < kFrom ? I : -1)...);
  }(std::make_integer_sequence<int, sizeof(To) / sizeof(ScalarOf<To>)>{});
}

// GCC would convert it in two halves.
FASTLIN_INLINE Vec<double> to_double(VecLike<float, double> floats) {
#if defined(FASTLIN_AVX512)
  return _mm512_maskz_cvtps_pd(0xff, floats);
#elif defined(FASTLIN_AVX2)
  return _mm256_cvtps_pd(floats);
#else
  return __builtin_convertvector(floats, Vec<double>);
#endif
}

template <class T, class S>
FASTLIN_INLINE Vec<T> widen_to(Stored<S, T> stored) {
  if constexpr (std::is_same_v<S, float> && std::is_same_v<T, double>) {
    return to_double(stored);
  } else if constexpr (sizeof(S) >= 4) {
    return __builtin_convertvector(stored, Vec<T>);
  } else if constexpr (std::is_same_v<T, float>) {
    return to_float(S{}, stored);
  } else {
    const Vec<float> floats = to_float(S{}, resized<Stored<S, float>>(stored));
    return to_double(resized<VecLike<float, T>>(floats));
  }
}

template <class T, class S>
FASTLIN_INLINE Vec<T> load_as(const S* from) {
  if constexpr (std::is_same_v<S, T>) return load(from);
  return widen_to<T, S>(load_bytes<Stored<S, T>>(from));
}

template <class S, class V>
FASTLIN_INLINE void store_as(S* to, V value) {
  using T = ScalarOf<V>;
  if constexpr (std::is_same_v<S, T>) {
    store(to, value);
  } else if constexpr (sizeof(S) >= 4) {
    const auto converted = __builtin_convertvector(value, VecLike<S, T>);
    __builtin_memcpy(to, &converted, sizeof(converted));
  } else {
    static_assert(std::is_same_v<T, float>, "16-bit floats compute in float32");
    const HalfWords rounded = round_to(S{}, value);
    __builtin_memcpy(to, &rounded, sizeof(rounded));
  }
}

#if defined(FASTLIN_AVX512)
inline constexpr bool kHasByteMasks = true;
#else
inline constexpr bool kHasByteMasks = false;
#endif

// As load_first, from values `stride` apart.
template <class T, class S>
FASTLIN_INLINE Vec<T> load_first_as(const S* from, Index count, Index stride = 1) {
  if (stride == 1) {
    if constexpr (std::is_same_v<S, T>) return load_first(from, count);
    if (count == kWidth<T>) return load_as<T>(from);
#if defined(FASTLIN_AVX512)
    if constexpr (sizeof(S) <= sizeof(T)) {
      const __m512i bytes = _mm512_maskz_loadu_epi8((1ull << count * sizeof(S)) - 1, from);
      return widen_to<T, S>(load_bytes<Stored<S, T>>(&bytes));
    }
#endif
    if constexpr (std::is_same_v<S, float>) {
      const Vec<float> floats = load_first(from, count);
      return widen_to<T, S>(load_bytes<VecLike<float, T>>(&floats));
    }
  }
  S values[kWidth<T>] = {};
  for (Index i = 0; i < count; ++i) values[i] = from[i * stride];
  return load_as<T>(values);
}

template <class S, class V>
FASTLIN_INLINE void store_first_as(S* to, V value, Index count) {
  using T = ScalarOf<V>;
  if constexpr (std::is_same_v<S, T>) {
    store_first(to, value, count);
  } else {
    if (count == kWidth<T>) return store_as(to, value);
    S values[kWidth<T>];
    store_as(values, value);
    for (Index i = 0; i < count; ++i) to[i] = values[i];
  }
}

}  // namespace fastlin::cpu::FASTLIN_ISA
