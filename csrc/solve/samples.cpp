#include "solve/samples.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/dispatch.hpp"
#include "core/math.hpp"
#include "cpu/host.hpp"

namespace fastlin {

RowSample::RowSample(Selection all, double share) : all_(all) {
  const double count = std::ceil(double(all.count) * share);
  if (!(2 * count <= double(all.count))) return;
  order_.resize(Index(count));
  for (Index i = 0; i < Index(count); ++i) {
    // The place within each run follows no period that the data could share.
    const double jitter = double(i) * double(i) * 0.6180339887;
    const double place = (double(i) + (jitter - double(Index(jitter)))) * (all.count / count);
    order_[i] = all[min(Index(place), all.count - 1)];
  }
}

std::vector<double> RowSample::include(const std::vector<Index>& certain) {
  const double each = stands_for();
  if (order_.empty() || certain.empty()) return std::vector(size(), each);
  std::erase_if(order_, [&](Index row) { return std::ranges::binary_search(certain, row); });
  std::vector<double> counts(order_.size(), each);
  order_.insert(order_.end(), certain.begin(), certain.end());
  counts.resize(order_.size(), 1);
  return counts;
}

std::vector<Index> heavy_rows(const Criterion& criterion, const Dataset& data) {
  const Matrix& weights = data.targets().weights;
  const PointwiseLoss<double> loss(criterion);
  const bool grows_with_target = loss(0, 1e6).curvature > 1e3 * max(loss(0, 1).curvature, 1.0);
  const Matrix values = grows_with_target ? data.targets().values : Matrix{};
  const Selection rows = data.rows();
  std::vector<Index> heavy;
  if (!weights && !values) return heavy;
  with_float(data.real(), [&]<class T>() {
    const auto size = [&](Index row) -> double {
      const T target = values ? std::reduce(values.at<T>(row), values.at<T>(row + 1)) : 1;
      return weights ? target * *weights.at<T>(row) : target;
    };
    double total = 0;
    for (Index i = 0; i < rows.count; ++i) total += size(rows[i]);
    const double limit = 20 * total / rows.count;  // so they are at most a twentieth of the rows
    for (Index i = 0; i < rows.count; ++i) {
      if (size(rows[i]) > limit) heavy.push_back(rows[i]);
    }
  });
  std::ranges::sort(heavy);
  return heavy;
}

template <class T>
std::vector<T> weights_of(const Dataset& data, Selection rows, double factor) {
  std::vector<T> weights(rows.count, T(factor));
  if (const Matrix& all = data.targets().weights) {
    with_float(all.dtype, [&]<class S>() {
      for (Index i = 0; i < rows.count; ++i) weights[i] = T(factor * *all.at<S>(rows[i]));
    });
  }
  return weights;
}

template <class T>
std::vector<T> targets_of(const Dataset& data, Selection rows, Index width) {
  const Matrix &labels = data.targets().labels, &values = data.targets().values;
  std::vector<T> targets(rows.count * width);
  if (values) {
    for (Index i = 0; i < rows.count; ++i) {
      for (Index k = 0; k < width; ++k) targets[i * width + k] = *values.at<T>(rows[i], k);
    }
    return targets;
  }
  with_index(labels.dtype, [&]<class I>() {
    for (Index i = 0; i < rows.count; ++i) {
      const I label = *labels.at<I>(rows[i]);
      width == 1 ? targets[i] = T(label) : targets[i * width + label] = 1;
    }
  });
  return targets;
}

template <class T>
std::vector<T> outputs_of(const Model& model, Dataset& data, Selection rows, Poll poll) {
  Device& device = data.device();
  const Index width = model.outputs(), size = min(data.window(model), rows.count);
  std::vector<T> result(rows.count * width);
  const Buffer stored(device, device.is_host() ? 0 : size * width, sizeof(T));
  for (Index begin = 0; begin < rows.count; begin += size) {
    const Selection window = rows.window(begin, size);
    T* const part = &result[begin * width];
    const Matrix outputs =
        Matrix::packed(device.is_host() ? part : stored.data(), kDType<T>, window.count, width);
    data.predict(model, window, outputs);
    if (!device.is_host()) device.download(part, outputs.data, outputs.size() * sizeof(T));
    data.pause(poll);
  }
  return result;
}

template <class T>
void replace_with_curvatures(const Criterion& criterion, const Dataset& data, Selection rows,
                             std::vector<T>& outputs, double outlier_share) {
  if (rows.count == 0) return;
  const Index count = std::ssize(outputs), width = count / rows.count;
  if (criterion.kind == LossKind::softmax_cross_entropy) {
    const Matrix shares = Matrix::packed(outputs.data(), kDType<T>, rows.count, width);
    cpu::device().softmax({shares, shares});
    // Smaller curvatures would only turn denormal.
    for (T& share : outputs) share = max(share * (1 - share), T(1e-18));
    return;
  }
  const std::vector<T> targets = targets_of<T>(data, rows, width);
  const bool robust = criterion.traits().bounded_slope && criterion.traits().link == Link::identity;
  std::vector<T> slopes(robust ? count : 0), curvatures(slopes.size());
  cpu::device().loss_points(
      cpu::LossPoints<T>{criterion, count, outputs.data(), targets.data(),
                         robust ? LossPoint<T*>{nullptr, slopes.data(), curvatures.data()}
                                : LossPoint<T*>{nullptr, nullptr, outputs.data()}});
  for (Index i = 0; robust && i < count; ++i) {
    const T error = outputs[i] - targets[i];
    outputs[i] = curvatures[i] == 0 ? T(outlier_share) * slopes[i] / error : curvatures[i];
  }
}

template <class T>
double typical_size(const std::vector<T>& values, const Dataset& data, Selection rows,
                    const Ranks& ranks, bool deviation) {
  const auto median = [](std::vector<T>& some) {
    if (some.empty()) return T{};
    std::ranges::nth_element(some, some.begin() + some.size() / 2);
    return some[some.size() / 2];
  };
  const std::vector<T> weights = weights_of<T>(data, rows);
  const Index width = std::ssize(values) / max<Index>(rows.count, 1);
  double sums[2] = {};
  for (Index k = 0; k < width; ++k) {
    std::vector<T> column;
    for (Index i = 0; i < rows.count; ++i) {
      if (const T value = values[i * width + k]; weights[i] > 0 && std::isfinite(value))
        column.push_back(value);
    }
    const T centre = deviation ? median(column) : 0;
    for (T& value : column) value = std::abs(value - centre);
    sums[1] += double(column.size());
    if (median(column) == 0) std::erase(column, T{});
    sums[0] += double(column.size()) * median(column);
  }
  ranks.sum(sums);
  return sums[0] / max(sums[1], 1.0);
}

#define FASTLIN_INSTANTIATE(T)                                                                 \
  template std::vector<T> weights_of(const Dataset&, Selection, double);                       \
  template std::vector<T> targets_of(const Dataset&, Selection, Index);                        \
  template std::vector<T> outputs_of(const Model&, Dataset&, Selection, Poll);                 \
  template void replace_with_curvatures(const Criterion&, const Dataset&, Selection,           \
                                        std::vector<T>&, double);                              \
  template double typical_size(const std::vector<T>&, const Dataset&, Selection, const Ranks&, \
                               bool);
FASTLIN_INSTANTIATE(float)
FASTLIN_INSTANTIATE(double)

}  // namespace fastlin
