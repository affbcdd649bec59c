#pragma once

#include "core/device.hpp"

namespace fastlin::cpu {

// One sweep of a solver's vectors: to = base + (gain × added) ⊙ weights, which returns to · probe.
// All but `added` are optional, and any may be `to`.
template <class T>
struct Blend {
  Index count = 0;
  T* to = nullptr;
  const T* base = nullptr;
  T gain = 1;
  const T *added, *weights = nullptr, *probe = nullptr;
};

// A pointwise loss and its derivatives for each output. A result may be null, or replace an input.
template <class T>
struct LossPoints {
  Criterion criterion;
  Index count = 0;
  const T *outputs, *targets;
  LossPoint<T*> results;
};

template <class T>
struct DualSteps;

// The part of the CPU device that is the same for every instruction set.
class Host : public Device {
 public:
  bool is_host() const final;
  void* allocate(std::size_t bytes) final;
  void release(void* memory) noexcept final;
  void zero(void* memory, std::size_t bytes) final;
  void upload(void* to, const void* host, std::size_t bytes) final;
  void download(void* host, const void* from, std::size_t bytes) final;
  std::unique_ptr<Feed> feed(const Features&, bool features_on_host, const Targets&, DType) final;
  double work_between_polls() const final;
  bool takes_bf16_operands() const final;
  Tiling tiling(const Pass&) const final;
  void parallel(int workers, FunctionRef<const Worker&> body) final;
  void keep_team(double cycles, FunctionRef<> body) final;

  // The same bits under every instruction set and thread count, so that MPI ranks stay in step.
  virtual double blend(const Blend<float>&) = 0;
  virtual double blend(const Blend<double>&) = 0;

  virtual void loss_points(const LossPoints<float>&) = 0;
  virtual void loss_points(const LossPoints<double>&) = 0;

  virtual void dual_steps(const DualSteps<float>&) = 0;
  virtual void dual_steps(const DualSteps<double>&) = 0;

  int vector_bytes() const { return vector_bytes_; }

 protected:
  explicit Host(int vector_bytes);
  ~Host() override;

 private:
  int vector_bytes_;
};

// The CPU, with the kernels of the best instruction set that it has and FASTLIN_ISA allows.
Host& device();
const char* instruction_set();

// Whether Precision::bf16 has any effect, which takes AVX512-BF16.
bool multiplies_bf16();
// For tests: every product that may round to bfloat16 does, in portable code if need be. This has
// no effect in the AVX-512 kernels, which have no portable form, on a CPU without the instruction.
void force_bf16(bool);
bool is_bf16_forced();

}  // namespace fastlin::cpu
