#include "engine/engine.hpp"

#include "core/random.hpp"
#include "engine/backprop.hpp"
#include "engine/sharded_descent.hpp"
#include "engine/step.hpp"

namespace fastlin {
namespace {

using Goal = Pass::Goal;

// Each part of the engine's memory starts at a multiple of this, as a GPU prefers.
constexpr Index kAlignment = 256;

using Ones = Backprop::Ones;  // stored at the start of the engine's memory

// The general form of a pass. Each worker takes its share of every batch through the network, into
// a gradient and loss sums of its own; the workers then add up and apply a share of the parameters
// each.
class LayeredPass {
 public:
  LayeredPass(Device& device, const Pass& pass, const Tiling& tiling)
      : device_(device),
        pass_(pass),
        model_(pass.model),
        rows_(pass.examples.rows),
        tiling_(tiling) {
    const bool descends = pass.goal == Goal::descend;
    sum_count_ =
        pass.goal == Goal::predict ? 0 : model_.terms() * (descends ? pass.step_count() : 1);
    const bool own_gradient = descends || (pass.gradient && tiling_.workers > 1);
    const auto aligned = [](Index bytes) { return round_up(bytes, kAlignment); };
    sums_at_ = aligned(own_gradient ? model_.parameter_count() * size_of(model_.real) : 0);
    tiles_at_ = sums_at_ + aligned(tiling_.workers > 1 ? sum_count_ * sizeof(double) : 0);
    worker_bytes_ = tiles_at_ + aligned(Backprop::bytes_needed(pass, tiling_));
  }

  Index bytes_needed() const { return kAlignment + tiling_.workers * worker_bytes_; }

  void run(char* memory) {
    memory_ = memory;
    const void* one = reinterpret_cast<const Ones*>(memory)->of(model_.real);

    const auto body = [&](const Worker& worker) {
      const Backprop backprop(device_, pass_, tiling_, of(worker.index) + tiles_at_, one);
      if (pass_.goal == Goal::predict) {
        const Range mine = worker.share(rows_.count);
        return backprop.predict(rows_.part(mine), pass_.outputs.row_range(mine));
      }
      if (worker.index > 0) device_.zero(sums(worker.index), sum_count_ * sizeof(double));
      if (pass_.goal == Goal::descend) {
        descend(worker, backprop);
      } else {
        evaluate(worker, backprop);
      }
      for (int other = 1; worker.index == 0 && other < worker.count; ++other) {
        device_.convert({Matrix::packed(sums(other), DType::float64, 1, sum_count_),
                         Matrix::packed(sums(0), DType::float64, 1, sum_count_), true});
      }
    };
    if (tiling_.workers > 1) return device_.parallel(tiling_.workers, body);
    device_.keep_team(tiling_.largest_operation, [&] { body(Worker{}); });
  }

 private:
  char* of(int worker) const { return memory_ + kAlignment + worker * worker_bytes_; }
  double* sums(int worker) const {
    return worker == 0 ? pass_.loss_sums : reinterpret_cast<double*>(of(worker) + sums_at_);
  }
  char* gradient(int worker) const {
    if (pass_.goal == Goal::descend || (pass_.gradient && worker > 0)) return of(worker);
    return static_cast<char*>(pass_.gradient);
  }

  // Adds the other workers' gradients to `part` of worker `owner`'s.
  void collect(const Matrix& part, int owner, int workers) const {
    const Matrix total = Matrix::packed(part.data, part.dtype, 1, part.size());
    const Index offset = static_cast<char*>(part.data) - gradient(owner);
    for (int other = 0; other < workers; ++other) {
      if (other == owner) continue;
      device_.convert(
          {Matrix::packed(gradient(other) + offset, part.dtype, 1, part.size()), total, true});
    }
  }

  void evaluate(const Worker& worker, const Backprop& backprop) const {
    const Range mine = worker.share(rows_.count);
    backprop.differentiate(
        {rows_.part(mine), pass_.steps, pass_.first_row + mine.begin, pass_.loss_scale},
        sums(worker.index), gradient(worker.index));
    worker.wait();
    if (!pass_.gradient) return;
    const Matrix whole = Matrix::packed(pass_.gradient, model_.real, model_.parameter_count());
    collect(whole.row_range(worker.share(whole.rows, 16)), 0, worker.count);
  }

  void descend(const Worker& worker, const Backprop& backprop) const {
    const auto blocks = update_blocks(model_, pass_.optimizer, gradient(worker.index), worker);
    for (Index step = 0; step < pass_.step_count(); ++step) {
      backprop.differentiate(Backprop::Batch::of(pass_, step, worker),
                             sums(worker.index) + step * model_.terms(), gradient(worker.index));
      worker.wait();
      for (const UpdateBlock& block : blocks) collect(block.gradient, worker.index, worker.count);
      take_step(device_, pass_.optimizer, blocks, pass_.steps + step);
      worker.wait();
    }
  }

  Device& device_;
  const Pass& pass_;
  const Model& model_;
  Selection rows_;
  Tiling tiling_;
  Index sum_count_, sums_at_, tiles_at_, worker_bytes_;
  char* memory_ = nullptr;
};

// Tells apart the places where one trainer's data can lie.
std::uint64_t replay_key(const Pass& pass) {
  const Features& features = pass.examples.features;
  const Targets& targets = pass.examples.targets;
  std::uint64_t key = 0;
  for (const void* address : std::initializer_list<const void*>{
           features.dense.data, features.sparse.values, features.sparse.offsets,
           targets.labels.data, targets.values.data, targets.weights.data, targets.offsets.data}) {
    key = random_bits(key, reinterpret_cast<std::uintptr_t>(address));
  }
  return random_bits(random_bits(key, features.rows()), features.sparse.nonzeros);
}

}  // namespace

void Engine::run(const Pass& pass) {
  if (pass.examples.rows.count == 0 || device_.fused(pass)) return;

  const Tiling tiling = device_.tiling(pass);
  if (tiling.sharded) return descend_in_shards(device_, pass, tiling, shard_memory_);

  LayeredPass layered(device_, pass, tiling);
  if (memory_.reserve(device_, layered.bytes_needed(), 1)) {
    replayer_.reset();
    const Ones ones;
    device_.upload(memory_.data(), &ones, sizeof(ones));
  }
  if (pass.goal != Goal::descend) return layered.run(memory_.data<char>());
  if (!replayer_) replayer_ = device_.replayer();
  replayer_->run(replay_key(pass), pass, [&](const Pass& piece) {
    LayeredPass(device_, piece, tiling).run(memory_.data<char>());
  });
}

}  // namespace fastlin
