#pragma once

#include "core/pass.hpp"
#include "cpu/kernels/copy.hpp"
#include "cpu/kernels/simd.hpp"
#include "cpu/scratch.hpp"

namespace fastlin::cpu::FASTLIN_ISA {

// A thread's own layout for a linear model's parameters, or for anything shaped like them, over a
// slice of the features: a row of whole vectors for each output, and then all the intercepts.
template <class T>
class Slice {
 public:
  Slice(const Model& model, Range features)
      : model_(model),
        features_(features),
        outputs_(model.outputs()),
        stride_(padded_stride<T>(features.size())) {}

  Index stride() const { return stride_; }
  Index size() const { return outputs_ * stride_ + round_up(outputs_, kWidth<T>); }
  Matrix weights(T* own) const { return {own, kDType<T>, outputs_, features_.size(), stride_, 1}; }
  T* intercepts(T* own) const { return own + outputs_ * stride_; }

  // From and to a buffer in the model's layout. Null stays null.
  T* take(Scratch& scratch, void* flat) const {
    if (!flat) return nullptr;
    T* own = scratch.zeros<T>(size());
    copy<T>(shared_weights(flat), weights(own));
    if (model_.bias)
      __builtin_memcpy(intercepts(own), shared_intercepts(flat), outputs_ * sizeof(T));
    return own;
  }
  void give_back(T* own, void* flat) const {
    if (!flat) return;
    copy<T>(weights(own), shared_weights(flat));
    if (model_.bias && features_.begin == 0) {
      __builtin_memcpy(shared_intercepts(flat), intercepts(own), outputs_ * sizeof(T));
    }
  }

  // Whether the standardizer may be folded into the weights. The centre then cancels in the sums
  // rather than in each value, which loses log2(centre / spread) bits.
  bool can_fold() const {
    constexpr T kMostSpreads = 4;
    Mask<T> far{};
    for (Index j = 0; j < features_.size(); j += kWidth<T>) {
      const Vec<T> centre = at(model_.standardizer.shift, j) * at(model_.standardizer.scale, j);
      far |= ~(centre * centre <= kMostSpreads * kMostSpreads);
    }
    return reduce_sum(far) == 0;
  }

  // Makes parameters for standardised features into ones for raw features.
  void fold(T* own) const {
    for (Index c = 0; c < outputs_; ++c) {
      Vec<T> offset{};
      for (Index j = 0; j < features_.size(); j += kWidth<T>) {
        const Vec<T> weight = load(own + c * stride_ + j) * at(model_.standardizer.scale, j);
        store(own + c * stride_ + j, weight);
        offset += weight * at(model_.standardizer.shift, j);
      }
      intercepts(own)[c] -= reduce_sum(offset);
    }
  }

  // Makes a gradient from raw features into the one from standardised features.
  void unfold(T* own) const {
    for (Index c = 0; c < outputs_; ++c) {
      for (Index j = 0; j < features_.size(); j += kWidth<T>) {
        const Vec<T> centred =
            load(own + c * stride_ + j) - intercepts(own)[c] * at(model_.standardizer.shift, j);
        store(own + c * stride_ + j, centred * at(model_.standardizer.scale, j));
      }
    }
  }

 private:
  Matrix shared_weights(void* flat) const {
    return model_.block(flat, 0).row_range(features_).transposed();
  }
  T* shared_intercepts(void* flat) const {
    return static_cast<T*>(flat) + model_.inputs() * outputs_;
  }
  Vec<T> at(const void* per_feature, Index j) const {
    return load_first(static_cast<const T*>(per_feature) + features_.begin + j,
                      min<Index>(kWidth<T>, features_.size() - j));
  }

  const Model& model_;
  Range features_;
  Index outputs_, stride_;
};

}  // namespace fastlin::cpu::FASTLIN_ISA
