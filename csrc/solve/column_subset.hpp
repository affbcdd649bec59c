#pragma once

#include <span>
#include <vector>

#include "engine/dataset.hpp"
#include "solve/host_matrix.hpp"

namespace fastlin {

// A copy of some columns of a data set's rows, as dense or as sparse as they were.
class ColumnSubset {
 public:
  static bool can_read(const Dataset& data) { return data.device().is_host(); }

  ColumnSubset(const Dataset&, std::span<const Index> columns, Poll);

  const Features& view() const { return view_; }

 private:
  void copy_dense(const Dataset&, std::span<const Index> columns, Poll);
  void copy_sparse(const Dataset&, std::span<const Index> columns);

  HostMatrix values_, columns_, offsets_;
  Features view_;
};

}  // namespace fastlin
