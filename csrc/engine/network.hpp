#pragma once

#include <memory>
#include <vector>

#include "engine/dataset.hpp"

namespace fastlin {

// What a prediction makes of the outputs.
enum class Readout : std::uint8_t { outputs, classes, sigmoid, softmax, log_softmax };

// A model and the device memory behind it. Its parameters start at zero.
class Network {
 public:
  // Takes all from `settings` but its widths and parameters. Its standardizer is in host memory.
  Network(std::shared_ptr<Device> device, std::vector<Index> widths, const Model& settings);

  Device& device() const { return *device_; }
  const Model& model() const { return model_; }

  // To and from model().parameter_count() reals on the host.
  void read(void* parameters) const;
  void write(const void* parameters);
  // In device memory, which a holder may keep after the network has gone.
  std::shared_ptr<const Buffer> parameters() const { return parameters_; }

  // Returns the weighted sum of each term of the loss. `gradient`, on the host and optional,
  // receives that of `scale` times their total.
  std::vector<double> evaluate(Dataset& data, double* gradient, double scale, Poll poll) const;

  // Fills the packed `result`, of reals or of int64 classes, and says whether all outputs were
  // finite. Safe to call from several threads, each with its own data.
  bool predict(Dataset& data, Readout readout, void* result, bool result_on_host, Poll poll) const;

 private:
  std::shared_ptr<Device> device_;
  std::vector<Index> widths_;
  Model model_;
  std::shared_ptr<Buffer> parameters_;
  Buffer shift_, scale_;
};

}  // namespace fastlin
