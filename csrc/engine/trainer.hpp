#pragma once

#include <vector>

#include "core/ranks.hpp"
#include "engine/basis.hpp"
#include "engine/network.hpp"
#include "engine/randomness.hpp"

namespace fastlin {

enum class Schedule : std::uint8_t { constant, cosine, linear, inverse_sqrt };

struct TrainerSettings {
  UpdateRule rule;
  std::vector<Tuning<double>> tuning;  // one for each member; replaces the rule's
  Index batch_size = 1;
  Schedule schedule = Schedule::constant;
  double schedule_steps = 1;

  // A step descends on loss_scale × the batch's mean weighted loss. The reported loss also has a
  // factor for each term, if any are given.
  double loss_scale = 1;
  std::vector<double> term_weights;

  bool shuffle = true;
  Index shuffle_block = 0;
  Randomness randomness;

  // Over several ranks, each one's row count. Step s takes batch s of every shard that has one.
  std::vector<Index> shard_rows;
  Ranks ranks;

  std::shared_ptr<const Basis> basis;  // of the first layer, with the solver's state for it
};

// The epoch loop. The network and the data must outlive it.
class Trainer {
 public:
  Trainer(Network& network, Dataset& data, TrainerSettings settings, Index epoch = 0,
          Index step = 0);

  Device& device() const { return device_; }
  const Dataset& data() const { return data_; }
  const Model& model() const { return model_; }
  Index epoch() const { return epoch_; }
  Index step() const { return step_; }
  Index steps_per_epoch() const { return steps_per_epoch_; }

  // Stores each step's loss before its update: steps_per_epoch() rows, a column for each member.
  void run_epoch(double* losses, Poll poll);

  // The rule's state is this many arrays like the parameters, one after the other.
  Index state_arrays() const { return state_arrays_; }
  std::shared_ptr<const Buffer> state() const { return state_; }
  void write_state(const void* state);

 private:
  Selection order_rows();
  Index rows_in_step(Index step) const;
  Pass prepare(Index steps);
  void step_in_parts(const Pass& pass, Selection batch, Index total_rows, Poll poll);
  void report(Range steps, double* losses);

  Device& device_;
  const Model& model_;
  Dataset& data_;
  TrainerSettings settings_;
  Index epoch_, step_, steps_per_epoch_, state_arrays_;
  Index steps_per_run_;  // in one call to the device; 0 if a step takes several

  Optimizer optimizer_;
  std::shared_ptr<Buffer> state_;
  Buffer column_tuning_, stored_steps_, stored_sums_, gradient_;
  std::vector<UpdateBlock> blocks_;
  std::vector<Index> order_;
  std::vector<StepState> steps_;
  std::vector<double> sums_;
  std::vector<char> host_gradient_;
  Engine engine_;
};

}  // namespace fastlin
