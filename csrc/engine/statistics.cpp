#include "engine/statistics.hpp"

#include <algorithm>
#include <limits>
#include <vector>

#include "core/dispatch.hpp"
#include "core/summary.hpp"

namespace fastlin {
namespace {

void merge_omitted_zeros(const Dataset& data, const Matrix& table) {
  const Selection rows = data.rows();
  double total = static_cast<double>(rows.count), rounding = 0;
  if (const Matrix& weights = data.targets().weights) {
    total = 0;
    with_float(weights.dtype, [&]<class T>() {
      for (Index i = 0; i < rows.count; ++i) total += *weights.at<T>(rows[i]);
    });
    // A column that every row stores has added up the same weights in another order.
    rounding = total * rows.count * std::numeric_limits<double>::epsilon();
  }
  for (Index j = 0; j < table.cols; ++j) {
    double& stored = *table.at<double>(ColumnStatistics::weight, j);
    const double omitted = total - stored > rounding ? total - stored : 0;
    merge_into(table, j, {.weight = omitted, .at_least = omitted, .at_greatest = omitted});
    stored = total;
  }
}

}  // namespace

void summarize_columns(Dataset& data, const Matrix& table, Poll poll) {
  Device& device = data.device();
  const Features& x = data.features();
  const Buffer stored(device, device.is_host() ? 0 : table.size(), sizeof(double));
  Matrix running = table;
  if (!device.is_host()) running.data = stored.data();
  device.zero(running.data, table.size() * sizeof(double));

  constexpr double kWorkPerValue = 64;
  const double per_row = x.sparse ? double(x.sparse.nonzeros) / max<Index>(x.rows(), 1) : x.cols();
  const Index size =
      std::clamp<Index>(Index(device.work_between_polls() / (kWorkPerValue * (per_row + 1))), 1,
                        data.feed().capacity());
  for (Index begin = 0; begin < data.rows().count; begin += size) {
    const auto [features, targets, rows] = data.feed().open(data.rows().window(begin, size));
    device.column_statistics({features, rows, targets.weights, data.real(), running});
    poll();
  }
  if (!device.is_host()) device.download(table.data, running.data, stored.bytes());
  if (x.sparse) merge_omitted_zeros(data, table);
}

bool repeats_entries(const SparseMatrix& x) {
  return x.offsets && with_index(x.index_type, [&]<class I>() {
           const I* offsets = static_cast<const I*>(x.offsets);
           const I* columns = static_cast<const I*>(x.columns);
           std::vector<I> last_entry(x.cols, -1);
           for (Index i = 0; i < x.rows; ++i) {
             for (I e = offsets[i]; e < offsets[i + 1]; ++e) {
               if (last_entry[columns[e]] >= offsets[i]) return true;
               last_entry[columns[e]] = e;
             }
           }
           return false;
         });
}

}  // namespace fastlin
