// A thin layer over GCC and Clang vector extensions. Intrinsics appear only where the extensions
// cannot say it, and each has a portable twin.
#pragma once

#include <type_traits>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "core/matrix.hpp"
#include "cpu/costs.hpp"

// Which intrinsics match the vectors. Neither does in the tests' emulation of wide vectors.
#if FASTLIN_VECTOR_BYTES == 64 && defined(__AVX512F__)
#define FASTLIN_AVX512
#elif FASTLIN_VECTOR_BYTES == 32 && defined(__AVX2__)
#define FASTLIN_AVX2
#endif

#define FASTLIN_UNROLL _Pragma("GCC unroll 32")
#define FASTLIN_LAMBDA __attribute__((always_inline))

namespace fastlin::cpu::FASTLIN_ISA {

inline constexpr int kVectorBytes = FASTLIN_VECTOR_BYTES;
inline constexpr int kRegisters = FASTLIN_VECTOR_REGISTERS;
inline constexpr Index kCacheLine = 64;
inline constexpr Index kL1Bytes = cost::l1_bytes(kVectorBytes),
                       kL2Bytes = cost::l2_bytes(kVectorBytes);

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};

template <class T>
inline constexpr int kWidth = kVectorBytes / sizeof(T);

template <class T>
using Vec = typename VectorOf<T, kWidth<T>>::type;

// As many S as Vec<T> has T.
template <class S, class T>
using VecLike = typename VectorOf<S, kWidth<T>>::type;

// What comparing two Vec<T> gives.
template <class T>
using Mask = decltype(Vec<T>{} < Vec<T>{});

template <class V>
using ScalarOf = std::remove_cvref_t<decltype(std::declval<V>()[0])>;

// The type that values stored as S compute in.
template <class S>
using RealOf = std::conditional_t<std::is_same_v<S, double>, double, float>;

template <class To, class From>
FASTLIN_INLINE To bit_cast(From from) {
  return __builtin_bit_cast(To, from);
}

template <class T>
FASTLIN_INLINE Vec<T> broadcast(T value) {
  return value - Vec<T>{};
}

// Stops the compiler from loading a value anew for each FMA that uses it.
template <class V>
FASTLIN_INLINE V in_register(V value) {
#if defined(FASTLIN_AVX512) || defined(FASTLIN_AVX2)
  asm("" : "+v"(value));
#endif
  return value;
}

// Stops the compiler from folding an address into each load, as an index that makes Intel split the
// FMA.
template <class T>
FASTLIN_INLINE T* in_scalar_register(T* address) {
  asm("" : "+r"(address));
  return address;
}

FASTLIN_INLINE void prefetch_to_l2(const void* first, Index bytes) {
  for (Index at = 0; at < bytes; at += kCacheLine)
    __builtin_prefetch(static_cast<const char*>(first) + at, 0, 2);
}

// 0, 1, 2, ... in any vector type.
template <class V>
FASTLIN_INLINE V iota() {
  V result{};
  FASTLIN_UNROLL
  for (unsigned i = 0; i < sizeof(V) / sizeof(ScalarOf<V>); ++i) result[i] = ScalarOf<V>(i);
  return result;
}

template <class T>
FASTLIN_INLINE Mask<T> first_lanes(Index count) {
  return iota<Mask<T>>() < static_cast<ScalarOf<Mask<T>>>(count);
}

// No load or store needs alignment.
template <class V>
FASTLIN_INLINE V load_bytes(const void* from) {
  V result;
  __builtin_memcpy(&result, from, sizeof(V));
  return result;
}

template <class T>
FASTLIN_INLINE Vec<T> load(const T* from) {
  // Unlike memcpy, a typed access tells the compiler that pointers and sizes are not touched.
  typedef T Unaligned __attribute__((vector_size(kVectorBytes), aligned(sizeof(T))));
  return *reinterpret_cast<const Unaligned*>(from);
}

template <class T>
FASTLIN_INLINE void store(T* to, Vec<T> value) {
  typedef T Unaligned __attribute__((vector_size(kVectorBytes), aligned(sizeof(T))));
  *reinterpret_cast<Unaligned*>(to) = value;
}

// The first `count` values, from none to a whole vector, and then zeros. Touches no others.
template <class T>
FASTLIN_INLINE Vec<T> load_first(const T* from, Index count) {
#if defined(FASTLIN_AVX512)
  const unsigned mask = (1u << count) - 1;
  if constexpr (sizeof(T) == 4) {
    return bit_cast<Vec<T>>(_mm512_maskz_loadu_ps(static_cast<__mmask16>(mask), from));
  } else {
    return bit_cast<Vec<T>>(_mm512_maskz_loadu_pd(static_cast<__mmask8>(mask), from));
  }
#elif defined(FASTLIN_AVX2)
  return bit_cast<Vec<T>>(_mm256_maskload_ps(reinterpret_cast<const float*>(from),
                                             bit_cast<__m256i>(first_lanes<T>(count))));
#else
  if (count == kWidth<T>) return load(from);
  Vec<T> result{};
  for (Index i = 0; i < count; ++i) result[i] = from[i];
  return result;
#endif
}

template <class T>
FASTLIN_INLINE void store_first(T* to, Vec<T> value, Index count) {
#if defined(FASTLIN_AVX512)
  const unsigned mask = (1u << count) - 1;
  if constexpr (sizeof(T) == 4) {
    _mm512_mask_storeu_ps(to, static_cast<__mmask16>(mask), bit_cast<__m512>(value));
  } else {
    _mm512_mask_storeu_pd(to, static_cast<__mmask8>(mask), bit_cast<__m512d>(value));
  }
#else
  // In halving pieces, since AVX2's masked store is microcoded on AMD.
  if (count == kWidth<T>) return store(to, value);
  T values[kWidth<T>];
  store(values, value);
  Index done = 0;
  FASTLIN_UNROLL
  for (int piece = kWidth<T> / 2; piece > 0; piece /= 2) {
    if (count & piece) {
      __builtin_memcpy(to + done, values + done, piece * sizeof(T));
      done += piece;
    }
  }
#endif
}

// Vector v of a strip of N, the last of which has `last` lanes in use.
template <int N, class T>
FASTLIN_INLINE Vec<T> load_strip(const T* from, int v, Index last) {
  return v < N - 1 ? load(from + v * kWidth<T>) : load_first(from + v * kWidth<T>, last);
}

template <int N, class T>
FASTLIN_INLINE void store_strip(T* to, int v, Index last, Vec<T> value) {
  v < N - 1 ? store(to + v * kWidth<T>, value) : store_first(to + v * kWidth<T>, value, last);
}

// The lanes of a and b, numbered on from a's into b's, that pick(0), pick(1), ... name.
template <auto pick, class V>
FASTLIN_INLINE V shuffle(V a, V b) {
  return [&]<int... I>(std::integer_sequence<int, I...>) FASTLIN_LAMBDA {
    return __builtin_shufflevector(a, b, pick(I)...);
  }(std::make_integer_sequence<int, sizeof(V) / sizeof(ScalarOf<V>)>{});
}

// Lane i is lane sources[i] of `value`.
FASTLIN_INLINE Vec<float> permute(Vec<float> value, Mask<float> sources) {
#if defined(FASTLIN_AVX512)
  return _mm512_maskz_permutexvar_ps(0xffff, bit_cast<__m512i>(sources), value);
#elif defined(FASTLIN_AVX2)
  return _mm256_permutevar8x32_ps(value, bit_cast<__m256i>(sources));
#else
  Vec<float> result{};
  for (int i = 0; i < kWidth<float>; ++i) result[i] = value[sources[i]];
  return result;
#endif
}

// A vector is made of 16-byte segments, within which shuffles are cheapest.
inline constexpr int kSegments = kVectorBytes / 16;
template <class T>
inline constexpr int kSegment = 16 / sizeof(T);

// In every segment, the first `count` values and then zeros.
template <class T>
FASTLIN_INLINE Vec<T> broadcast_first(const T* from, Index count) {
  const Vec<T> first = load_first(from, count);
  return shuffle<[](int i) { return i % kSegment<T>; }>(first, first);
}

template <class T>
FASTLIN_INLINE Vec<T> broadcast_segment(const T* from) {
#if defined(FASTLIN_AVX512)
  return bit_cast<Vec<T>>(_mm512_maskz_broadcast_f32x4(0xFFFF, load_bytes<__m128>(from)));
#elif defined(FASTLIN_AVX2)
  return bit_cast<Vec<T>>(_mm256_broadcast_ps(reinterpret_cast<const __m128*>(from)));
#else
  return broadcast_first(from, kSegment<T>);
#endif
}

// Combines all lanes pairwise, in a fixed order.
template <class V, class Combine, int Step = sizeof(V) / sizeof(ScalarOf<V>) / 2>
FASTLIN_INLINE ScalarOf<V> reduce(V value, Combine combine) {
  value = combine(value, shuffle<[](int i) { return i ^ Step; }>(value, value));
  if constexpr (Step == 1) {
    return value[0];
  } else {
    return reduce<V, Combine, Step / 2>(value, combine);
  }
}

template <class V>
FASTLIN_INLINE ScalarOf<V> reduce_sum(V value) {
  return reduce(value, [](V a, V b) FASTLIN_LAMBDA { return a + b; });
}

template <class V>
FASTLIN_INLINE ScalarOf<V> reduce_max(V value) {
  return reduce(value, [](V a, V b) FASTLIN_LAMBDA { return max(a, b); });
}

// A bit for each lane that is not zero, NaN included.
template <class T>
FASTLIN_INLINE unsigned nonzero_lanes(Vec<T> value) {
#if defined(FASTLIN_AVX512)
  if constexpr (sizeof(T) == 4) {
    return _mm512_cmp_ps_mask(bit_cast<__m512>(value), __m512{}, _CMP_NEQ_UQ);
  } else {
    return _mm512_cmp_pd_mask(bit_cast<__m512d>(value), __m512d{}, _CMP_NEQ_UQ);
  }
#elif defined(FASTLIN_AVX2)
  if constexpr (sizeof(T) == 4) {
    return _mm256_movemask_ps(bit_cast<__m256>(value != 0));
  } else {
    return _mm256_movemask_pd(bit_cast<__m256d>(value != 0));
  }
#else
  return static_cast<unsigned>(reduce_sum((value != 0) & (1 << iota<Mask<T>>())));
#endif
}

// Swaps a's odd blocks of Step lanes with b's even blocks: one stage of a transpose.
template <int Step, class V>
FASTLIN_INLINE void exchange(V& a, V& b) {
  constexpr int kCount = sizeof(V) / sizeof(ScalarOf<V>);
  const V low = shuffle<[](int i) { return i & Step ? kCount + i - Step : i; }>(a, b);
  b = shuffle<[](int i) { return i & Step ? kCount + i : i + Step; }>(a, b);
  a = low;
}

// Adds lanes in pairs within each segment: a's sums go to the even lanes, and b's to the odd.
template <class V>
FASTLIN_INLINE V add_pairs(V a, V b) {
  constexpr int W = kWidth<ScalarOf<V>>, G = kSegment<ScalarOf<V>>;
  return shuffle<[](int i) { return i % 2 * W + i / G * G + i % G / 2; }>(a, b) +
         shuffle<[](int i) { return i % 2 * W + i / G * G + i % G / 2 + G / 2; }>(a, b);
}

// Transposes in registers each square of N lanes along N vectors.
template <class T, int Step = 1, int N>
FASTLIN_INLINE void transpose(Vec<T> (&rows)[N]) {
  FASTLIN_UNROLL
  for (int i = 0; i < N; ++i) {
    if (!(i & Step)) exchange<Step>(rows[i], rows[i + Step]);
  }
  if constexpr (2 * Step < N) transpose<T, 2 * Step>(rows);
}

// Whole vectors for a row of `count`, and not so round a number that rows crowd into few cache
// sets.
template <class T>
FASTLIN_INLINE Index padded_stride(Index count) {
  const Index stride = round_up(count, kWidth<T>);
  return stride * sizeof(T) % 1024 == 0 ? stride + kCacheLine / sizeof(T) : stride;
}

// Calls body.template operator()<N>() with N = value, which is in [1, Max].
template <int Max, class Body>
FASTLIN_INLINE void with_constant(Index value, const Body& body) {
  if constexpr (Max > 1) {
    if (value < Max) return with_constant<Max - 1>(value, body);
  }
  body.template operator()<Max>();
}

}  // namespace fastlin::cpu::FASTLIN_ISA
