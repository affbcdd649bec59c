// Every sum has one order, whatever the vectors' width and the threads, and this file is compiled
// without fused multiply-adds.
#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/spans.hpp"
#include "cpu/scratch.hpp"
#include "cpu/threads.hpp"

namespace fastlin::cpu::FASTLIN_ISA {
namespace {

constexpr int kSums = 128 / kVectorBytes;
constexpr Index kRun = 1024;  // terms that are added up in their own type

template <class T>
T blend_run(const Blend<T> op, Range run) {
  constexpr Index W = kWidth<T>;
  Vec<T> sums[kSums] = {};
  const auto visit = [&](auto slot, Vec<T>& sum) FASTLIN_LAMBDA {
    Vec<T> value = op.gain * slot.read(op.added);
    if (op.weights) value *= slot.read(op.weights);
    if (op.base) value += slot.read(op.base);
    if (op.to) slot.write(op.to, value);
    if (op.probe) sum += slot.trim(value * slot.read(op.probe));
  };
  Index i = run.begin;
  for (; i + kSums * W <= run.end; i += kSums * W) {
    FASTLIN_UNROLL
    for (int s = 0; s < kSums; ++s) visit(Slot<T, true>{i + s * W, W}, sums[s]);
  }
  FASTLIN_UNROLL
  for (int s = 0; s < kSums; ++s, i += W) {
    if (i < run.end) visit(Slot<T, false>{i, min(W, run.end - i)}, sums[s]);
  }
  FASTLIN_UNROLL
  for (int half = kSums / 2; half > 0; half /= 2) {
    FASTLIN_UNROLL
    for (int s = 0; s < half; ++s) sums[s] += sums[s + half];
  }
  return reduce_sum(sums[0]);
}

template <class T>
double blend_runs(const Blend<T>& op) {
  const Index runs = ceil_div(op.count, kRun);
  Scratch scratch;
  T* const sums = scratch.take<T>(runs);
  parallel_for(runs, 1, op.count * sizeof(T) / 24.0, [&](Range mine) {
    for (Index r = mine.begin; r < mine.end; ++r)
      sums[r] = blend_run(op, {r * kRun, min((r + 1) * kRun, op.count)});
  });
  double total = 0;
  for (Index r = 0; r < runs; ++r) total += sums[r];
  return total;
}

}  // namespace

double blend(const Blend<float>& op) { return blend_runs(op); }
double blend(const Blend<double>& op) { return blend_runs(op); }

}  // namespace fastlin::cpu::FASTLIN_ISA
