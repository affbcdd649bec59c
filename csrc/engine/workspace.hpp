#pragma once

#include <vector>

#include "core/device.hpp"

namespace fastlin {

// One worker's buffers. They are kept from pass to pass, so a repeated pass allocates nothing.
class Workspace {
 public:
  explicit Workspace(Device& device) : device_(device) {}

  // Uninitialised, and valid until the next `rewind`.
  void* take(Index count, Index item_size) {
    if (taken_ == buffers_.size()) buffers_.emplace_back();
    buffers_[taken_].reserve(device_, count, item_size);
    return buffers_[taken_++].data();
  }
  void rewind() { taken_ = 0; }

 private:
  Device& device_;
  std::vector<Buffer> buffers_;
  std::size_t taken_ = 0;
};

}  // namespace fastlin
