#include "engine/sharded_descent.hpp"

#include "engine/backprop.hpp"
#include "engine/shard.hpp"
#include "engine/step.hpp"

namespace fastlin {
namespace {

// One worker's steps, in memory of its own.
class WorkerDescent {
 public:
  WorkerDescent(Device& host, const Pass& pass, const Tiling& tiling, Workspace& memory,
                Shard* shard)
      : host_(host),
        pass_(pass),
        model_(pass.model),
        shard_(shard),
        backprop_(host, pass, tiling,
                  static_cast<char*>(memory.take(Backprop::bytes_needed(pass, tiling), 1)),
                  ones_.of(model_.real), shard),
        gradient_(memory.take(model_.parameter_count(), size_of(model_.real))) {}

  void take_all_rows() {
    for (Index step = 0; step < pass_.step_count(); ++step) {
      backprop_.descend(Backprop::Batch::of(pass_, step, Worker{}), sums(step), gradient_);
    }
  }

  // Every worker adds up all the gradients and takes the same step, which needs only one barrier.
  void take_share_of_rows(const Worker& worker) {
    const Matrix total = Matrix::packed(gradient_, model_.real, 1, model_.parameter_count());
    const auto blocks = update_blocks(model_, pass_.optimizer, gradient_, Worker{});
    for (Index step = 0; step < pass_.step_count(); ++step) {
      backprop_.differentiate(Backprop::Batch::of(pass_, step, worker), sums(step),
                              shard_->term(total).data);
      shard_->add_up(total);
      take_step(host_, pass_.optimizer, blocks, pass_.steps + step);
    }
  }

 private:
  double* sums(Index step) const { return pass_.loss_sums + step * model_.terms(); }

  Device& host_;
  const Pass& pass_;
  const Model& model_;
  Shard* const shard_;
  const Backprop::Ones ones_;
  const Backprop backprop_;
  void* const gradient_;
};

}  // namespace

void descend_in_shards(Device& host, const Pass& pass, const Tiling& tiling,
                       std::vector<Workspace>& memory) {
  while (std::ssize(memory) < tiling.workers) memory.emplace_back(host);
  for (Workspace& workspace : memory) workspace.rewind();
  if (tiling.workers == 1) {
    return host.keep_team(
        0, [&] { WorkerDescent(host, pass, tiling, memory[0], nullptr).take_all_rows(); });
  }
  std::vector<Shard::Terms> terms(tiling.workers);
  host.parallel(tiling.workers, [&](const Worker& worker) {
    Shard shard(host, pass, tiling, worker, memory[worker.index], terms.data());
    WorkerDescent descent(host, shard.pass(), tiling, memory[worker.index], &shard);
    tiling.split_levels ? descent.take_all_rows() : descent.take_share_of_rows(worker);
    shard.finish();
  });
}

}  // namespace fastlin
