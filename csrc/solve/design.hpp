#pragma once

#include <memory>

#include "engine/dataset.hpp"
#include "engine/units.hpp"

namespace fastlin {

// Some of a data set's rows, and on the host an optional weight for each, in their order.
struct Sample {
  Selection rows;
  Matrix weights;
};

// What a row costs on average, in the units of Prices.
struct RowPrices {
  double values;    // how many it stores
  double products;  // with a layer's weights, forward and back
  double gram;      // adding it to a Gram matrix
};

// The rows as the solvers see them, whatever their kind.
//
// A data set as the matrix A = [Z 1] of its standardised features and an optional column of ones,
// beside its standardised targets Y if they are wanted. Neither is ever formed. All arguments are
// packed, on the host and of the design's own real type, which may be wider than the data's;
// `squares` are float64, one for each target.
class Design {
 public:
  struct Settings {
    DType real;
    const Scaling& scaling;  // of the features and then of any targets; copied
    bool ones = false, targets = false;
  };

  // The data must outlive the design.
  static std::unique_ptr<Design> of(Dataset&, const Settings&);
  // For a model with `width` outputs or units in its first layer.
  static RowPrices prices(const Dataset&, Index width);
  virtual ~Design() = default;

  DType real() const { return real_; }
  Index inputs() const { return features_ + ones_; }
  Index targets() const { return targets_; }
  Index cols() const { return inputs() + targets_; }

  // Whether a float32 design is any faster than a float64 one.
  virtual bool gains_from_float32() const = 0;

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

 private:
  static std::unique_ptr<Design> dense(Dataset&, const Settings&);
  static std::unique_ptr<Design> sparse(Dataset&, const Settings&);
};

// result = ZZᵀ, for a packed float64 Z on the host.
void row_gram(const Matrix& z, const Matrix& result, Poll);

}  // namespace fastlin
