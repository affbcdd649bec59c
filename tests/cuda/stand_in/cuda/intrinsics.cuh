// Takes the place of csrc/cuda/intrinsics.cuh.
#pragma once

#include <cuda_runtime.h>

namespace fastlin::cuda {

inline char* shared_memory() { return stand_in::shared_memory; }
inline void grid_sync() { stand_in::meet(stand_in::Scope::grid); }
inline void cluster_sync() { stand_in::meet(stand_in::Scope::cluster); }

template <class T>
T* in_block(T* shared, int rank) {
  return reinterpret_cast<T*>(stand_in::shared_memory_of(rank) +
                              (reinterpret_cast<char*>(shared) - shared_memory()));
}

// A read, so that a stray address shows.
inline void prefetch(const void* global) { (void)*static_cast<const volatile char*>(global); }

inline void start_copy(void* shared, const void* global) {
  *static_cast<unsigned __int128*>(shared) = *static_cast<const unsigned __int128*>(global);
}
inline void finish_copies() {}
inline void store_whole(void* global, const void* bytes) { start_copy(global, bytes); }

inline float rough_exp(float x) {
  const float exponent = x * 1.44269504f;
  return exponent < -126 ? 0 : exp2f(exponent);
}

inline float from_float16(std::uint16_t bits) { return std::bit_cast<_Float16>(bits); }
inline std::uint16_t to_float16(float value) {
  return std::bit_cast<std::uint16_t>(_Float16(value));
}

inline std::uint16_t to_bfloat16(float value) {
  const std::uint32_t bits = __float_as_uint(value);
  return value == value ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fff;
}

inline void mma_tf32(float (&c)[4], const float (&a)[4], const float (&b)[2]) {
  stand_in::mma_tf32(c, a, b);
}

}  // namespace fastlin::cuda
