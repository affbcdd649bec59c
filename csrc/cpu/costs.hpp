// What the planners assume about the machine. Nothing here is measured at run time, because a plan
// fixes the order of sums and so the bits of a result.
//
// "Tuned" values were adjusted by hand against the benchmark on a two-core virtual machine, so they
// include whatever else their formulas leave out. A wrong value costs speed, never correctness.
#pragma once

#include "core/portable.hpp"

namespace fastlin::cpu::cost {

// Time, in cycles.

// The least work for which one more thread pays, if it may have to be woken. Tuned.
inline constexpr double kWorkForSleepingThread = 12'000;
// The same for a thread that is still spinning after the last job. Tuned.
inline constexpr double kWorkForReadyThread = 3'000;
// One barrier, including the wait for the slowest worker. Tuned on the narrow pass.
inline constexpr double kBarrier = 2'000;
// Planning and dispatching one operation through Device. An estimate.
inline constexpr double kOperation = 500;
// Reading one of a run of cache lines that another core has just written. An estimate: a latency of
// about 200 cycles, with a dozen lines in flight.
inline constexpr double kLineBetweenCores = 16;

// Multiply-adds in about a tenth of a second: 3 GHz and two FMA units, on two cores at two thirds
// of their peak, is 2e8 for each byte of a vector. Rounded up.
FASTLIN_INLINE constexpr double work_between_polls(int vector_bytes) {
  return 2.5e8 * vector_bytes;
}

// The solvers' prices, in multiply-adds of a large matrix product: a core does about 16 in a cycle.

// Starting the kernels of an iteration or of an estimate, and waking their threads: some 60 µs.
inline constexpr double kSolverOverhead = 4e6;
// A GPU's speed over the host's. By their peak rates it is 30 to 50; it has not been measured.
inline constexpr double kGpuSpeed = 40;

// Caches, in bytes.

// The usual L2 of the CPUs with each vector width: 1 MiB from Skylake-SP and Zen 4 on, and 512 KiB
// in Zen 1 to 3.
FASTLIN_INLINE constexpr Index l2_bytes(int vector_bytes) {
  return vector_bytes == 64 ? 1 << 20 : 512 << 10;
}
// The same for L1: 48 KiB from Ice Lake and in Zen 5, and 32 KiB before.
FASTLIN_INLINE constexpr Index l1_bytes(int vector_bytes) {
  return vector_bytes == 64 ? 48 << 10 : 32 << 10;
}
// A working set that stays in any L2 beside the data that streams through it: three quarters of the
// smallest, Haswell's 256 KiB.
inline constexpr Index kStaysInL2 = 192 << 10;
// Beyond this an operand is taken to come from memory. An estimate of one core's share of L3.
inline constexpr Index kStaysInL3 = 4 << 20;

}  // namespace fastlin::cpu::cost
