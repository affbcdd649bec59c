#include "engine/statistics.hpp"

#include "bindings/host_arrays.hpp"
#include "core/summary.hpp"

namespace fastlin::bindings {
namespace {

py::array column_statistics(BoundDataset& data) {
  const Host table(DType::float64, ColumnStatistics::kRows, data.get().features().cols());
  {
    const WithoutGil released;
    summarize_columns(data.get(), table.matrix, SignalPoll{});
  }
  return table.array;
}

py::array merge_statistics(py::handle first, py::handle second) {
  const Index cols = packed_array(first, DType::float64).size() / ColumnStatistics::kRows;
  const Host merged(first.attr("copy")(), DType::float64, ColumnStatistics::kRows, cols, "a table");
  const Host more(second, DType::float64, ColumnStatistics::kRows, cols, "the other table");
  for (Index j = 0; j < cols; ++j) merge_into(merged.matrix, j, summary_of(more.matrix, j));
  return merged.array;
}

}  // namespace

void bind_statistics(py::module_& module) {
  module.def("column_statistics", column_statistics);
  module.def("merge_statistics", merge_statistics);
  module.def("repeats_entries",
             [](BoundDataset& data) { return repeats_entries(data.get().features().sparse); });
}

}  // namespace fastlin::bindings
