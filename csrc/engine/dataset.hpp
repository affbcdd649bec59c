#pragma once

#include <memory>

#include "core/device.hpp"
#include "engine/engine.hpp"

namespace fastlin {

// Rows that are read in place, their targets, and the working memory of passes over them. What it
// points to must outlive it, and only one thread may use it at a time.
class Dataset {
 public:
  // `targets` and `subset` are in host memory. Without a subset, every row takes part.
  Dataset(std::shared_ptr<Device> device, DType real, const Features& features,
          bool features_on_host, const Targets& targets = {}, Selection subset = {});

  Device& device() const { return *device_; }
  DType real() const { return real_; }
  const Features& features() const { return features_; }
  const Targets& targets() const { return targets_; }
  Selection rows() const { return rows_; }
  Feed& feed() { return *feed_; }

  // The most rows to put through `model` in one call to the device.
  Index window(const Model& model) const;

  // Throws invalid_argument unless `model` can read these rows, and their targets if it must.
  void check(const Model& model, bool needs_targets) const;

  // Polls between two windows. If that stops the job, nothing is left running: the model's memory
  // may belong to another stream.
  void pause(Poll poll) const;

  // Stores the outputs for one window of rows in device memory, with any offsets added.
  void predict(const Model& model, Selection rows, const Matrix& outputs);

  // Runs an evaluation over any number of `rows`, a window at a time.
  void evaluate(Pass pass, Selection rows, Poll poll);

 private:
  std::shared_ptr<Device> device_;
  DType real_;
  Features features_;
  Targets targets_;
  Selection rows_;
  Index furthest_label_ = 0;
  std::unique_ptr<Feed> feed_;
  Engine engine_;
  Buffer total_gradient_, gathered_offsets_;
};

// A float32 sum over more rows than this would start to lose digits.
inline constexpr Index kMostRowsInOneSum = 1 << 16;

}  // namespace fastlin
