#include "core/dispatch.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/simd_math.hpp"
#include "cpu/kernels/spans.hpp"
#include "cpu/threads.hpp"

namespace fastlin::cpu::FASTLIN_ISA {
namespace {

template <class T>
struct Operands {
  T* parameters;
  const T* gradient;
  T *first, *second;
};

// Applies the rule at each Slot that `walk` visits.
template <class T, class Walk>
FASTLIN_INLINE void apply(const UpdateRule& rule, const Tuning<Vec<T>>& tuning,
                          const StepState& step, Operands<T> at, const Walk& walk) {
  using V = Vec<T>;
  if (rule.method == Method::adam) {
    const Adam<V> adam(rule, tuning, step);
    return walk([&](auto slot) FASTLIN_LAMBDA {
      V mean = slot.read(at.first), square = slot.read(at.second);
      slot.write(at.parameters,
                 adam(slot.read(at.parameters), slot.read(at.gradient), mean, square));
      slot.write(at.first, mean);
      slot.write(at.second, square);
    });
  }
  const Sgd<V> sgd(rule, tuning);
  if (at.first) {
    return walk([&](auto slot) FASTLIN_LAMBDA {
      V velocity = slot.read(at.first);
      slot.write(at.parameters, sgd(slot.read(at.parameters), slot.read(at.gradient), velocity));
      slot.write(at.first, velocity);
    });
  }
  walk([&](auto slot) FASTLIN_LAMBDA {
    slot.write(at.parameters, sgd(slot.read(at.parameters), slot.read(at.gradient)));
  });
}

template <class T>
void update_elements(const Update& op, const StepState& step, const UpdateBlock& block,
                     Range elements) {
  Tuning<double> tuning = op.rule.tuning;
  if (!block.penalized) tuning.l2 = tuning.l1 = 0;
  alignas(kCacheLine) T buffers[4][kChunk<T>];
  const Index size = block.parameters.dtype == kDType<T> ? elements.size() : kChunk<T>;
  for_chunks(elements, size, [&](Range chunk) {
    const Span<T> parameters(flattened(block.parameters), 0, chunk, buffers[0]);
    const Span<T> gradient(flattened(block.gradient), 0, chunk, buffers[1]);
    const Span<T> first(flattened(block.first), 0, chunk, buffers[2]);
    const Span<T> second(flattened(block.second), 0, chunk, buffers[3]);
    update_span<T>(op.rule, tuning, step, chunk.size(), parameters.fetch(), gradient.fetch(),
                   first.fetch(), second.fetch());
    parameters.commit();
    first.commit();
    second.commit();
  });
}

// A sweep: goes down a vector's worth of columns at a time, with their settings in registers.
template <class T>
void update_columns(const Update& op, const StepState& step, const UpdateBlock& block, Range rows) {
  const Index cols = block.parameters.cols;
  const Operands<T> operands{static_cast<T*>(block.parameters.data),
                             static_cast<T*>(block.gradient.data),
                             static_cast<T*>(block.first.data), static_cast<T*>(block.second.data)};
  constexpr Index kRowsInCache = 16;
  for_chunks(rows, kRowsInCache, [&](Range band) {
    for_vectors<T>({0, cols}, [&](auto columns) FASTLIN_LAMBDA {
      const auto setting = [&](Index row)
                               FASTLIN_LAMBDA { return columns.read(op.column_tuning.at<T>(row)); };
      Tuning<Vec<T>> tuning{setting(0) * T(step.rate), setting(1), setting(2), setting(3)};
      if (!block.penalized) tuning.l2 = tuning.l1 = Vec<T>{};
      apply<T>(op.rule, tuning, step, operands, [&](const auto& body) FASTLIN_LAMBDA {
        for (Index row = band.begin; row < band.end; ++row) {
          body(decltype(columns){row * cols + columns.offset, columns.count});
        }
      });
    });
  });
}

}  // namespace

template <class T>
void update_span(const UpdateRule& rule, const Tuning<double>& tuning, const StepState& step,
                 Index count, T* parameters, const T* gradient, T* first, T* second) {
  const Tuning<Vec<T>> vectors{broadcast(T(tuning.lr * step.rate)), broadcast(T(tuning.momentum)),
                               broadcast(T(tuning.l2)), broadcast(T(tuning.l1))};
  apply<T>(rule, vectors, step, {parameters, gradient, first, second},
           [&](const auto& body) FASTLIN_LAMBDA { for_vectors<T>({0, count}, body); });
}

template void update_span(const UpdateRule&, const Tuning<double>&, const StepState&, Index, float*,
                          const float*, float*, float*);
template void update_span(const UpdateRule&, const Tuning<double>&, const StepState&, Index,
                          double*, const double*, double*, double*);

void update(const Update& op) {
  const StepState& step = op.stored_step ? *op.stored_step : op.step;
  // Each worker takes a part of every large block: the rows that it worked on in the products.
  // Small blocks are laid end to end, so that many of them are shared out as well as one large one.
  constexpr Index kGrain = 64, kLarge = 1 << 14;
  Index total = 0, in_small = 0;
  for (Index b = 0; b < op.block_count; ++b) {
    const Index size = op.blocks[b].parameters.size();
    total += size;
    if (size < kLarge) in_small += round_up(size, kGrain);
  }
  const double cycles = static_cast<double>(total) * (op.rule.method == Method::adam ? 1.2 : 0.5);
  run_team(threads_for(cycles), [&](const Worker& worker) {
    Range small = worker.share(in_small, kGrain);
    for (Index b = 0; b < op.block_count; ++b) {
      const UpdateBlock& block = op.blocks[b];
      const Index size = block.parameters.size();
      with_float(block.parameters.dtype, [&]<class T>() {
        if (op.column_tuning) {
          return update_columns<T>(op, step, block, worker.share(block.parameters.rows));
        }
        update_elements<T>(op, step, block,
                           size >= kLarge
                               ? worker.share(size, kGrain)
                               : Range{max<Index>(small.begin, 0), min(small.end, size)});
      });
      if (size < kLarge)
        small = {small.begin - round_up(size, kGrain), small.end - round_up(size, kGrain)};
    }
  });
}

}  // namespace fastlin::cpu::FASTLIN_ISA
