#pragma once

#include <memory>

#include "engine/workspace.hpp"

namespace fastlin {

// Called between pieces of a long job, on the calling thread. It stops the job by throwing.
using Poll = FunctionRef<>;

// Runs passes on a device: fused where the device can, otherwise layer by layer. Its memory grows
// to fit the largest pass so far, so a repeated pass allocates nothing.
class Engine {
 public:
  explicit Engine(Device& device) : device_(device) {}

  // A device may replay a recorded descent, so all of one engine's may differ only in their rows.
  void run(const Pass& pass);

 private:
  Device& device_;
  Buffer memory_;
  std::vector<Workspace> shard_memory_;
  std::unique_ptr<Replayer> replayer_;
};

}  // namespace fastlin
