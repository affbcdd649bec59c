#pragma once

#include <memory>

#include "engine/dataset.hpp"

namespace fastlin {

// Some of a data set's rows, and on the host an optional weight for each, in their order.
struct Sample {
  Selection rows;
  Matrix weights;
};

// A data set as the matrix A = [Z 1] of its standardised features and an optional column of ones,
// beside its standardised targets Y if they are wanted. Neither is ever formed. All arguments are
// packed, on the host and of the design's own real type, which may be wider than the data's;
// `squares` are float64, one for each target.
class Design {
 public:
  struct Settings {
    DType real;
    Standardizer standardizer;  // of the features and then of any targets; on the host, and copied
    bool ones, targets;
  };

  // The data must outlive the design.
  static std::unique_ptr<Design> dense(Dataset&, const Settings&);
  static std::unique_ptr<Design> sparse(Dataset&, const Settings&);
  virtual ~Design() = default;

  DType real() const { return real_; }
  Index inputs() const { return features_ + ones_; }
  Index targets() const { return targets_; }
  Index cols() const { return inputs() + targets_; }

  // result = AᵀW[A Y], where W holds the weights, and squares = the diagonal of YᵀWY.
  virtual void gram(const Sample&, const Matrix& result, double* squares, Poll) = 0;
  // With P = A·V: cross = AᵀWP and square = PᵀWP. Unlike products with the Gram matrix, these keep
  // their digits where P is small.
  virtual void product(const Sample&, const Matrix& v, const Matrix& cross, const Matrix& square,
                       Poll) = 0;
  // Likewise with R = A·V - Y: cross = AᵀWR and squares = the diagonal of RᵀWR.
  virtual void residuals(const Sample&, const Matrix& v, const Matrix& cross, double* squares,
                         Poll) = 0;
  // The rows of [A Y] themselves.
  virtual void expand(Selection, const Matrix& result, Poll) = 0;
  virtual void squared_norms(Selection, const Matrix& result, Poll) = 0;

 protected:
  Design(Dataset& data, const Settings& settings)
      : data_(data),
        real_(settings.real),
        features_(data.features().cols()),
        ones_(settings.ones),
        targets_(settings.targets ? data.targets().values.cols : 0) {}

  Dataset& data_;
  DType real_;
  Index features_, ones_, targets_;
};

// A model's outputs for some of the data's rows, into packed host memory.
void sample_outputs(const Model&, Dataset&, Selection rows, const Matrix& result, Poll);

}  // namespace fastlin
