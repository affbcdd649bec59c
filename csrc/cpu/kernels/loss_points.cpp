#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/simd_math.hpp"
#include "cpu/kernels/spans.hpp"
#include "cpu/threads.hpp"

namespace fastlin::cpu::FASTLIN_ISA {
namespace {

template <class T>
void evaluate(const LossPoints<T>& op) {
  constexpr double kCyclesForVector = 60;
  parallel_for(op.count, kCacheLine, kCyclesForVector * op.count / kWidth<T>, [&](Range mine) {
    const PointwiseLoss<Vec<T>> loss_at(op.criterion);
    for (Index i = mine.begin; i < mine.end; i += kWidth<T>) {
      const Slot<T, false> slot{i, min<Index>(kWidth<T>, mine.end - i)};
      const auto [loss, slope, curvature] = loss_at(slot.read(op.outputs), slot.read(op.targets));
      if (op.results.loss) slot.write(op.results.loss, loss);
      if (op.results.slope) slot.write(op.results.slope, slope);
      if (op.results.curvature) slot.write(op.results.curvature, curvature);
    }
  });
}

}  // namespace

void loss_points(const LossPoints<float>& op) { evaluate(op); }
void loss_points(const LossPoints<double>& op) { evaluate(op); }

}  // namespace fastlin::cpu::FASTLIN_ISA
