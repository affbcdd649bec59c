// Losses across rows. Labels, smoothing and class weights all become a tile of plain targets first.
#include "core/dispatch.hpp"
#include "cpu/kernels/columns.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/loss_parts.hpp"
#include "cpu/kernels/spans.hpp"
#include "cpu/scratch.hpp"

namespace fastlin::cpu::FASTLIN_ISA {
namespace {

template <class T>
class TileLoss {
  using V = Vec<T>;
  using Code = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;

 public:
  TileLoss(const Loss& op, Index outputs, Index height, double scale, Scratch& scratch)
      : op_(op),
        is_softmax_(op.criterion.kind == LossKind::softmax_cross_entropy),
        members_(op.criterion.members),
        width_(members_ == 1 ? outputs : outputs / members_),
        scale_(T(scale)),
        targets_{scratch.take<T>((width_ + 1) * height), height},
        labels_(op.targets.labels ? scratch.take<Code>(height) : nullptr),
        weights_(op.targets.weights ? targets_[width_] : nullptr) {}

  // Replaces the outputs for these positions in op.rows with their gradient.
  void run(Columns<T> outputs, Range band, double* sums) {
    const Index count = band.size();
    read_targets(op_.rows.part(band));
    for (Index member = 0; member < members_; ++member) {
      const Columns<T> own = outputs.from(member * width_, 0);
      if (is_softmax_) {
        sums[member] += cross_entropy(own, band);
      } else {
        for (Index c = 0; c < width_; ++c) {
          sums[member * width_ + c] += pointwise(own[c], targets_[c], count);
        }
      }
    }
  }

 private:
  static constexpr Code kIgnored = -1, kStray = -2;

  void read_targets(Selection rows) {
    if (weights_) to_columns<T>(op_.targets.weights, rows, {weights_, 0});
    if (labels_) {
      read_labels(rows);
    } else {
      to_columns(op_.targets.values, rows, targets_);
    }
    if (op_.label_smoothing == 0 && !op_.class_weight) return;
    const T kept = T(1 - op_.label_smoothing), spread = T(op_.label_smoothing / double(width_));
    for (Index c = 0; c < width_; ++c) {
      const T weight = op_.class_weight ? static_cast<const T*>(op_.class_weight)[c] : 1;
      for (Index i = 0; i < rows.count; i += kWidth<T>) {
        store(targets_[c] + i, (load(targets_[c] + i) * kept + spread) * weight);
      }
    }
  }

  void read_labels(Selection rows) {
    // A lone pointwise output stands for the second of two classes.
    const Index first_class = !is_softmax_ && width_ == 1, classes = first_class + width_;
    const Matrix labels = op_.targets.labels;
    const Index ignored = op_.ignore_index;
    Code* const codes = labels_;
    store(codes + (rows.count - 1) / kWidth<T> * kWidth<T>, Vec<Code>{});
    with_index(labels.dtype, [&]<class I>() FASTLIN_LAMBDA {
      for_rows(rows, [=](Index i, Index row) FASTLIN_LAMBDA {
        const Index label = *labels.at<I>(row);
        const Code code = is_class(label, classes) ? Code(label) : kStray;
        codes[i] = label == ignored ? kIgnored : code;
      });
    });
    const Columns<T> targets = targets_;
    const Index width = width_;
    for (Index i = 0; i < rows.count; i += kWidth<T>) {
      const Vec<Code> label = load(codes + i);
      const V miss = label == kStray ? broadcast(T(__builtin_nan(""))) : V{};
      Vec<Code> distance = label - Code(first_class);
      for (Index c = 0; c < width; ++c, distance -= 1) {
        store(targets[c] + i, distance == 0 ? broadcast(T(1)) : miss);
      }
    }
  }

  FASTLIN_INLINE V weight_at(Index i) const {
    return weights_ ? load(weights_ + i) : broadcast(T(1));
  }

  T cross_entropy(Columns<T> tile, Range band) const {
    const Index width = width_, count = band.size();
    V sum{};
    for (Index i = 0; i < count; i += kWidth<T>) {
      const Columns<T> logits = tile.from(0, i), targets = targets_.from(0, i);
      const V largest = largest_column(logits, width);
      V total{}, mass{}, distance{};
      for (Index c = 0; c < width; ++c) {
        const V centred = load(logits[c]) - largest, target = load(targets[c]);
        const V power = Math<V>::decay(centred);
        store(logits[c], power);
        total += power;
        mass += target;
        distance += cross_entropy_term(target, centred, V{});
      }
      // Masked rather than weighted by 0, since an ignored row may hold anything.
      Mask<T> counts = first_lanes<T>(count - i);
      if (labels_) counts &= load(labels_ + i) != kIgnored;
      const V weight = weight_at(i), factor = weight * scale_, share = mass / total;
      for (Index c = 0; c < width; ++c) {
        const V slope = load(logits[c]) * share - load(targets[c]);
        store(logits[c], counts ? slope * factor : V{});
      }
      const V loss = counts ? weight * (mass * Math<V>::log(total) + distance) : V{};
      sum += loss;
      if (stores_each_loss(op_)) {
        store_first(op_.result.at<T>(band.begin + i), loss, min<Index>(count - i, kWidth<T>));
      }
    }
    return reduce_sum(sum);
  }

  T pointwise(T* outputs, const T* targets, Index count) const {
    const PointwiseLoss<V> loss_at(op_.criterion);
    const V scale = broadcast(scale_);
    V sum{};
    for_vectors<T>({0, count}, [&](auto slot) FASTLIN_LAMBDA {
      const Index i = slot.offset;
      const auto [loss, slope, _] = loss_at(load(outputs + i), load(targets + i));
      const V weight = weight_at(i);
      sum += slot.trim(weighted_loss(loss, slope, weight));
      store(outputs + i, slot.trim(slope * (weight * scale)));
    });
    return reduce_sum(sum);
  }

  const Loss& op_;
  const bool is_softmax_;
  const Index members_, width_;
  const T scale_;
  const Columns<T> targets_;
  Code* const labels_;  // a class, kIgnored or kStray
  T* const weights_;    // or null
};

}  // namespace

void loss_by_columns(const Loss& op, Range rows, double scale, double* sums) {
  with_float(op.outputs.dtype, [&]<class T>() {
    const Index cols = op.outputs.cols, height = tile_rows<T>(cols, rows.size());
    Scratch scratch;
    TileLoss<T> loss(op, cols, height, scale, scratch);
    const Columns<T> tile{scratch.take<T>(cols * height), height};
    for_chunks(rows, height, [&](Range band) {
      to_columns(op.outputs, Selection::all(op.outputs.rows).part(band), tile);
      loss.run(tile, band, sums);
      if (op.gradient) from_columns(tile, op.gradient.row_range(band));
    });
  });
}

void transposed_loss(const Loss& op) {
  add_offsets(op, op.outputs.transposed());
  with_float(op.outputs.dtype, [&]<class T>() {
    const Index outputs = op.outputs.rows, height = tile_rows<T>(outputs, op.rows.count);
    Scratch scratch;
    TileLoss<T> loss(op, outputs, height, op.gradient_scale, scratch);
    double* sums = op.sums ? op.sums : scratch.zeros<double>(op.criterion.terms(outputs));
    for_chunks({0, op.rows.count}, height, [&](Range band) {
      loss.run({op.outputs.at<T>(0, band.begin), op.outputs.row_stride}, band, sums);
    });
  });
}

}  // namespace fastlin::cpu::FASTLIN_ISA
