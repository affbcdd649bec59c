#include "engine/dataset.hpp"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "core/dispatch.hpp"

namespace fastlin {
namespace {

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

// The greatest of some indices, or a negative one if there is any.
template <class I>
I furthest(const I* indices, Index count) {
  // Unsigned, a negative one is huge. Many chains, since a maximum is slow in SSE2.
  constexpr Index kChains = 64 / sizeof(I);
  std::make_unsigned_t<I> most[kChains] = {};
  const auto meet = [&](Index chain, I index) {
    most[chain] = max<std::make_unsigned_t<I>>(most[chain], index);
  };
  Index i = 0;
  for (; i + kChains <= count; i += kChains) {
    for (Index chain = 0; chain < kChains; ++chain) meet(chain, indices[i + chain]);
  }
  for (; i < count; ++i) meet(0, indices[i]);
  return static_cast<I>(std::ranges::max(most));
}

template <class I>
void check_columns(const I* columns, Index count, Index cols) {
  const I index = furthest(columns, count);
  if (index >= 0 && index < cols) return;
  throw std::invalid_argument("sparse X has the column index " + std::to_string(index) +
                              ", which is out of range for " + std::to_string(cols) + " columns");
}

void check_structure(const SparseMatrix& x) {
  if (x.coded) {
    check_columns(x.coded->places, x.coded->numbers.cols, x.cols);
    return check_columns(x.coded->codes.at<std::int32_t>(), x.coded->codes.size(), x.cols);
  }
  with_index(x.index_type, [&]<class I>() {
    const auto* offsets = static_cast<const I*>(x.offsets);
    require(offsets[0] >= 0 && offsets[x.rows] <= x.nonzeros &&
                std::is_sorted(offsets, offsets + x.rows + 1),
            "sparse X is malformed: indptr must not decrease, or point outside its indices");
    check_columns(static_cast<const I*>(x.columns) + offsets[0], offsets[x.rows] - offsets[0],
                  x.cols);
  });
}

}  // namespace

Dataset::Dataset(std::shared_ptr<Device> device, DType real, const Features& features,
                 bool features_on_host, const Targets& targets, Selection subset)
    : device_(std::move(device)),
      real_(real),
      features_(features),
      targets_(targets),
      rows_(subset.order ? subset : Selection::all(features.rows())),
      engine_(*device_) {
  const Index rows = features.rows();
  require(!features.sparse.coded || device_->is_host(), "only the CPU reads a table's codes");
  if (features.sparse) check_structure(features.sparse);
  for (const Matrix& target : {targets.labels, targets.values, targets.weights, targets.offsets}) {
    require(!target || target.rows == rows, "X, y and the weights must have as many rows");
  }
  for (Index i = 0; subset.order && i < subset.count; ++i) {
    require(subset[i] >= 0 && subset[i] < rows, "the subset names a row that X does not have");
  }
  if (targets.labels) {
    with_index(targets.labels.dtype,
               [&]<class I>() { furthest_label_ = furthest(targets.labels.at<I>(), rows); });
  }
  feed_ = device_->feed(features, features_on_host, targets, real);
}

void Dataset::check(const Model& model, bool needs_targets) const {
  require(model.real == real_, "the model and the data must compute in the same type");
  if (features_.cols() != model.inputs()) {
    throw std::invalid_argument("X has " + std::to_string(features_.cols()) +
                                " features, but the model expects " +
                                std::to_string(model.inputs()));
  }
  const Index width = model.outputs() / model.criterion.members;
  require(!targets_.offsets || targets_.offsets.cols == width,
          "the offsets must have a column for each output");
  if (!needs_targets || features_.rows() == 0) return;
  require(bool(targets_.labels) != bool(targets_.values), "give either labels or target values");
  require(!targets_.values || targets_.values.cols == width,
          "the targets must have a column for each output");
  const Index classes =
      width == 1 && model.criterion.kind != LossKind::softmax_cross_entropy ? 2 : width;
  if (furthest_label_ < 0 || furthest_label_ >= classes) {
    throw std::invalid_argument("label " + std::to_string(furthest_label_) +
                                " is out of range for " + std::to_string(classes) + " classes");
  }
}

Index Dataset::window(const Model& model) const {
  // Forward, and two products backward. The constant stands for the work that is not arithmetic.
  const double work = 3 * (multiply_adds_per_row(model, features_) + 100) * size_of(real_) / 4;
  return min(feed_->capacity(), max<Index>(Index(device_->work_between_polls() / work), 16));
}

void Dataset::pause(Poll poll) const {
  try {
    poll();
  } catch (...) {
    device_->wait();
    throw;
  }
}

void Dataset::predict(const Model& model, Selection rows, const Matrix& outputs) {
  const Examples examples = feed_->open(rows);
  engine_.run({.model = model, .examples = examples, .outputs = outputs});
  if (!targets_.offsets) return;
  const Index width = targets_.offsets.cols;
  gathered_offsets_.reserve(*device_, rows.count * width, size_of(real_));
  const Matrix offsets = Matrix::packed(gathered_offsets_.data(), real_, rows.count, width);
  device_->gather({examples.targets.offsets, examples.rows, {}, offsets});
  for (Index first = 0; first < outputs.cols; first += width)
    device_->convert({offsets, outputs.col_range({first, first + width}), true});
}

void Dataset::evaluate(Pass pass, Selection rows, Poll poll) {
  const Index count = pass.model.parameter_count();
  const Matrix gradient = Matrix::packed(pass.gradient, real_, 1, count);
  if (rows.count == 0 && gradient) device_->zero(gradient.data, count * size_of(real_));

  // Each window ends in a trip through all the parameters. With sparse rows those can be far more
  // than a row's entries, and then the window grows to pay for it.
  const Index stored = Index(multiply_adds_per_row(pass.model, features_));
  const Index size = min(window(pass.model), max(kMostRowsInOneSum, 16 * count / (stored + 1)));
  const bool in_parts = gradient && rows.count > size;
  if (in_parts) total_gradient_.reserve(*device_, count, sizeof(double));
  const Matrix total = Matrix::packed(total_gradient_.data(), DType::float64, 1, count);

  pass.goal = Pass::Goal::evaluate;
  for (Index begin = 0; begin < rows.count; begin += size) {
    pass.examples = feed_->open(rows.window(begin, size));
    pass.first_row = begin;
    engine_.run(pass);
    if (in_parts) device_->convert({gradient, total, begin > 0});
    pause(poll);
  }
  if (in_parts) device_->convert({total, gradient});
}

}  // namespace fastlin
