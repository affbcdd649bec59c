// This instruction set's function table.
#include "cpu/host.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/simd.hpp"

namespace fastlin::cpu::FASTLIN_ISA {
namespace {

namespace kernels = FASTLIN_ISA;

class Cpu final : public Host {
 public:
  Cpu() : Host(kVectorBytes) {}

  bool fused(const Pass& pass) override { return narrow_pass(pass) || sparse_pass(pass); }
  void gather(const Gather& op) override { kernels::gather(op); }
  void convert(const Convert& op) override { kernels::convert(op); }
  void matmul(const Matmul& op) override { kernels::matmul(op); }
  void sparse_forward(const SparseLayer& op) override { kernels::sparse_forward(op); }
  void sparse_backward(const SparseLayer& op) override { kernels::sparse_backward(op); }
  void dropout(const Dropout& op) override { kernels::dropout(op); }
  void loss(const Loss& op) override { kernels::loss(op); }
  void activate(const Activate& op) override { kernels::activate(op); }
  void softmax(const Softmax& op) override { kernels::softmax(op); }
  void decide(const Decide& op) override { kernels::decide(op); }
  void update(const Update& op) override { kernels::update(op); }
  void column_statistics(const ColumnStatistics& op) override { kernels::column_statistics(op); }
  double blend(const Blend<float>& op) override { return kernels::blend(op); }
  double blend(const Blend<double>& op) override { return kernels::blend(op); }
  void loss_points(const LossPoints<float>& op) override { kernels::loss_points(op); }
  void loss_points(const LossPoints<double>& op) override { kernels::loss_points(op); }
  void dual_steps(const DualSteps<float>& op) override { kernels::dual_steps(op); }
  void dual_steps(const DualSteps<double>& op) override { kernels::dual_steps(op); }
};

}  // namespace

// Never destroyed: a model may free its buffers while the process exits.
Host& device() {
  static Cpu* const cpu = new Cpu;
  return *cpu;
}

}  // namespace fastlin::cpu::FASTLIN_ISA
