#pragma once

#include <vector>

#include "core/device.hpp"

namespace fastlin {

class Shard;

// Takes tiles of rows forward and backward through a model, one device operation at a time.
//
// A layer's input carries a last column of ones. Its intercepts are then one more row of weights,
// and need no operation of their own in either direction.
//
// With Tiling::keeps_zeros, the first layer's input is x·scale rather than (x - shift)·scale, so
// that its products can skip the zeros of x. What that leaves out is the same in every row, the
// offset u = -shift·scale. So the outputs gain u·W, and the gradient gains u times the sum of the
// deltas.
class Backprop {
 public:
  struct Ones {
    double wide = 1;
    float single = 1;

    const void* of(DType real) const {
      if (real == DType::float64) return &wide;
      return &single;
    }
  };

  // Bytes of device memory that one instance needs.
  static Index bytes_needed(const Pass& pass, const Tiling& tiling);

  // `one` is a real 1 in device memory. With a shard, `pass` is the shard's.
  Backprop(Device& device, const Pass& pass, const Tiling& tiling, char* memory, const void* one,
           Shard* shard = nullptr);

  void predict(Selection rows, Matrix outputs) const;

  struct Batch {
    Selection rows;
    const StepState* step;  // null for no dropout
    Index first_row;        // of `rows` within their step's batch
    double gradient_scale;
    Selection next;  // the rows that come after these, if known

    // A worker's share of one step of a descent.
    static Batch of(const Pass& pass, Index step, const Worker& worker);
  };
  // Adds the losses to `sums` and, unless `gradient` is null, stores their gradient there.
  void differentiate(const Batch& batch, double* sums, void* gradient) const;
  // Adds the losses to `sums` and takes a step. `workspace` is as large as a gradient.
  void descend(const Batch& batch, double* sums, void* workspace) const;

 private:
  // Calls learn(layer, the gradient at its outputs) once that layer's weights have been used.
  template <class Learn>
  void backward(const Batch& tile, const Learn& learn) const;
  void forward(const Batch& tile, Matrix outputs) const;
  // The first layer's product, for which the features are gathered a panel at a time.
  void multiply_features(const Batch& tile, const Matmul& whole) const;
  void fold_centres(char* memory);
  void take_loss(const Batch& tile, double* sums, bool with_gradient) const;
  void weight_gradient(const Batch& tile, Index layer, Matrix delta, Matrix result,
                       bool accumulate) const;
  void drop(const Batch& tile, Index layer, Matrix values) const;

  bool is_split(Index level) const;
  Matrix input(Index layer, Index rows) const { return inputs_[layer].row_range({0, rows}); }
  Matrix without_ones(Matrix input) const { return input.col_range({0, input.cols - model_.bias}); }

  Device& device_;
  const Model& model_;
  const Features& features_;
  const Targets& targets_;
  const Optimizer& optimizer_;
  Shard* shard_;
  Index tile_rows_;
  Precision precision_;
  Matrix ones_;  // a column
  Standardizer standardizer_;
  Matrix offset_, common_;  // rows: u, and room for one of the first layer's outputs. Often absent.
  std::vector<Matrix> inputs_;  // of each layer; absent for sparse rows
  std::vector<Matrix> deltas_;  // the gradient at each layer's outputs
};

}  // namespace fastlin
