// Every GPU instruction that kernels use beyond CUDA's built-in variables, barriers, shuffles and
// integer atomics. The tests put a header of the same name in its place, to run kernels on a CPU.
#pragma once

// Without libcu++, which would be most of what each file takes to compile.
#define _CG_LIMIT_INCLUDED_DEPENDENCIES
#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_pipeline_primitives.h>

#include <cstdint>

namespace fastlin::cuda {

// The block's shared memory, which is all dynamic.
__device__ __forceinline__ char* shared_memory() {
  extern __shared__ __align__(16) char memory[];
  return memory;
}

// Needs a cooperative launch.
__device__ __forceinline__ void grid_sync() { cooperative_groups::this_grid().sync(); }

// Needs Card::clusters. As the other barriers, it also orders the threads' reads and writes.
__device__ __forceinline__ void cluster_sync() {
#if __CUDA_ARCH__ >= 900
  cooperative_groups::this_cluster().sync();
#else
  __trap();
#endif
}

// The same place in the shared memory of another block of the cluster.
template <class T>
__device__ __forceinline__ T* in_block(T* shared, [[maybe_unused]] int rank) {
#if __CUDA_ARCH__ >= 900
  return cooperative_groups::this_cluster().map_shared_rank(shared, rank);
#else
  return shared;
#endif
}

__device__ __forceinline__ void prefetch(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(global)));
}

// Copies 16 aligned bytes, past the registers where the card can. They are there for this thread
// after finish_copies().
__device__ __forceinline__ void start_copy(void* shared, const void* global) {
  __pipeline_memcpy_async(shared, global, 16);
}

__device__ __forceinline__ void finish_copies() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
}

// Stores 16 aligned bytes in one instruction. nvcc may split a plain store, to share its last part
// with another branch.
__device__ __forceinline__ void store_whole(void* global, const void* bytes) {
  uint4 words;
  memcpy(&words, bytes, sizeof(words));
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(global)),
               "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
               : "memory");
}

// Good to a few parts in a million, which is plenty for 16-bit results, and 0 below 2⁻¹²⁶. Their
// softmax is near the limit of instructions that a card can issue, and __expf takes five, not two.
__device__ __forceinline__ float rough_exp(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * 1.44269504f));
  return power;
}

__device__ __forceinline__ float from_float16(std::uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ __forceinline__ std::uint16_t to_float16(float value) {
  std::uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// The conversion of a pair is the faster instruction.
__device__ __forceinline__ std::uint16_t to_bfloat16(float value) {
  return __bfloat16_as_ushort(__floats2bfloat162_rn(value, 0).x);
}

// c += a · b by a whole warp, for a of 16 × 8 and b of 8 × 8. Needs Card::tf32. It ignores the
// inputs' low 13 bits and rounds sums towards zero. Lane 4g + t holds
//   a[g][t], a[g + 8][t], a[g][t + 4], a[g + 8][t + 4];   b[t][g], b[t + 4][g];
//   c[g][2t], c[g][2t + 1], c[g + 8][2t], c[g + 8][2t + 1].
__device__ __forceinline__ void mma_tf32(float (&c)[4], const float (&a)[4], const float (&b)[2]) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
#else
  __trap();
#endif
}

}  // namespace fastlin::cuda
