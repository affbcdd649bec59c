#pragma once

#include <functional>
#include <span>

#include "core/matrix.hpp"

namespace fastlin {

// This process's place among those that fit one model together, each on its own rows. All of them
// must make the same calls in the same order. By default there is just this one.
struct Ranks {
  int rank = 0, size = 1;
  std::function<void(const Matrix&)> all_reduce;

  // Each adds up the ranks' values, which are packed and on the host, in place.
  void sum(const Matrix& values) const {
    if (size > 1) all_reduce(values);
  }
  void sum(std::span<double> values) const {
    sum(Matrix::packed(values.data(), DType::float64, std::ssize(values)));
  }

  double total(double value) const {
    sum(std::span(&value, 1));
    return value;
  }
};

}  // namespace fastlin
