#pragma once

#include "cpu/host.hpp"

namespace fastlin {

// A packed matrix on the host that owns its memory, which starts uninitialised.
class HostMatrix : public Matrix {
 public:
  HostMatrix() = default;
  HostMatrix(DType dtype, Index rows, Index cols)
      : memory_(cpu::device(), rows * cols, size_of(dtype)) {
    static_cast<Matrix&>(*this) = packed(memory_.data(), dtype, rows, cols);
  }

 private:
  Buffer memory_;
};

}  // namespace fastlin
