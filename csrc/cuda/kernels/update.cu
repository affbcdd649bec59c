#include "cuda/kernels/update.cuh"

namespace fastlin::cuda {
namespace {

constexpr Index kChunk = kThreads * kQuad;

// As many tensors as fit in a kernel's 4 KiB of arguments. Each block takes one chunk of one.
struct Batch {
  struct Tensor {
    void *parameters, *gradient, *first, *second;
    Index size, cols;
    unsigned first_block;
    bool penalized;
  };
  static constexpr int kCapacity = 64;

  UpdateRule rule;
  StepState step;
  const StepState* stored_step;
  Matrix column_tuning;
  int count = 0;
  Tensor tensors[kCapacity]{};
};
static_assert(sizeof(Batch) <= 4096);

template <class S, class State>
__global__ void update_kernel(const __grid_constant__ Batch batch) {
  using T = Real<S>;
  int which = 0;
  for (int stride = Batch::kCapacity / 2; stride > 0; stride /= 2) {
    const int next = which + stride;
    if (next < batch.count && batch.tensors[next].first_block <= blockIdx.x) which = next;
  }
  const Batch::Tensor& tensor = batch.tensors[which];
  const Index at = (blockIdx.x - tensor.first_block) * kChunk + threadIdx.x * kQuad;
  if (at >= tensor.size) return;

  const auto load = [&]<class V>(const V* values) {
    return values ? load_pack<kQuad>(values, at, tensor.size) : Pack<V, kQuad>{};
  };
  auto weights = load(static_cast<const S*>(tensor.parameters));
  const auto gradient = load(static_cast<const S*>(tensor.gradient));
  auto first = load(static_cast<const State*>(tensor.first));
  auto second = load(static_cast<const State*>(tensor.second));
  const StepState step = batch.stored_step ? *batch.stored_step : batch.step;

  const auto tuning_at = [&](int i) {
    const Index col = batch.column_tuning ? (at + i) % tensor.cols : 0;
    return tuning_of<T>(batch.rule, batch.column_tuning, step, col, tensor.penalized);
  };
  Tuning<T> tuning = tuning_at(0);
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    if (i > 0 && batch.column_tuning) tuning = tuning_at(i);
    T state[] = {widen<T>(first.at[i]), widen<T>(second.at[i])};
    weights.at[i] = round_to<S>(descend(batch.rule, tuning, step, widen<T>(weights.at[i]),
                                        widen<T>(gradient.at[i]), state[0], state[1]));
    first.at[i] = round_to<State>(state[0]);
    second.at[i] = round_to<State>(state[1]);
  }
  store_pack(weights, static_cast<S*>(tensor.parameters), at, tensor.size);
  if (tensor.first) store_pack(first, static_cast<State*>(tensor.first), at, tensor.size);
  if (tensor.second) store_pack(second, static_cast<State*>(tensor.second), at, tensor.size);
}

// The blocks whose parameters and state have these types.
template <class S, class State>
void update_blocks(const Stream& stream, const Update& op, DType dtype) {
  for (Index next = 0; next < op.block_count;) {
    Batch batch{op.rule, op.step, op.stored_step, op.column_tuning};
    Index blocks = 0;
    for (; next < op.block_count && batch.count < Batch::kCapacity; ++next) {
      const UpdateBlock& block = op.blocks[next];
      const Matrix& parameters = block.parameters;
      const Index state_size = size_of(block.first ? block.first.dtype : dtype);
      if (parameters.dtype != dtype || state_size != sizeof(State) || parameters.size() == 0)
        continue;
      batch.tensors[batch.count++] = {parameters.data,   block.gradient.data, block.first.data,
                                      block.second.data, parameters.size(),   parameters.cols,
                                      unsigned(blocks),  block.penalized};
      blocks += ceil_div(parameters.size(), kChunk);
    }
    launch(stream, update_kernel<S, State>, {blocks}, batch);
  }
}

}  // namespace

void update(const Stream& stream, const Update& op) {
  constexpr DType kTypes[] = {DType::float16, DType::bfloat16, DType::float32, DType::float64};
  for (const DType dtype : kTypes) {
    with_stored_float(dtype, [&]<class S>() {
      update_blocks<S, S>(stream, op, dtype);
      if constexpr (sizeof(S) == 2) update_blocks<S, float>(stream, op, dtype);
    });
  }
}

}  // namespace fastlin::cuda
