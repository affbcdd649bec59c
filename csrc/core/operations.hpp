// The arguments of each kernel. All pointers are into the device's memory, and the caller has
// checked shapes and types. "Real" is float32 or float64, the same throughout one operation;
// "float" adds the 16-bit types, which compute in float32.
#pragma once

#include "core/losses.hpp"
#include "core/matrix.hpp"
#include "core/update_rules.hpp"

namespace fastlin {

// x becomes (x - shift) × scale. Both are packed real vectors, or both are null.
struct Standardizer {
  const void* shift = nullptr;
  const void* scale = nullptr;

  FASTLIN_INLINE explicit operator bool() const { return shift != nullptr; }

  // For the columns from `first` on.
  FASTLIN_INLINE Standardizer from(Index first, DType real) const {
    if (!shift) return {};
    const Index bytes = first * size_of(real);
    return {static_cast<const char*>(shift) + bytes, static_cast<const char*>(scale) + bytes};
  }
};

struct Features {
  Matrix dense;         // of any type and strides
  SparseMatrix sparse;  // in its place

  FASTLIN_INLINE Index rows() const { return sparse ? sparse.rows : dense.rows; }
  FASTLIN_INLINE Index cols() const { return sparse ? sparse.cols : dense.cols; }
};

struct Targets {
  Matrix labels;   // class indices (int32 or int64); a loss of width 1 takes them as 0 or 1
  Matrix values;   // or a row of targets, of the outputs' type
  Matrix weights;  // an optional real factor for each row
  Matrix offsets;  // optional, real: a row that is added to each member's outputs
};

// to[i] = standardizer(from[rows[i]]). Infinities become NaN, which no activation can hide.
struct Gather {
  Matrix from;
  Selection rows;
  Standardizer standardizer;
  // Real, with contiguous rows. The host also takes contiguous columns that are padded to whole
  // cache lines.
  Matrix to;
};

// to = from, or to += from, between any float types and strides.
struct Convert {
  Matrix from, to;
  bool accumulate = false;
};

// Rows that a later Gather will ask for. A device may fetch them while it is busy with arithmetic.
struct Upcoming {
  Matrix from;
  Selection rows;
};

// How far a device may round the float32 inputs of a product. Sums stay float32.
enum class Precision : std::uint8_t { full, tf32, bf16 };

// c = activation(a · b + bias), or with `saved`, c = (a · b) ⊙ activation′: the backward pass.
struct Matmul {
  Matrix a, b;              // real, of any strides
  Matrix c;                 // with contiguous rows; overlaps nothing
  bool accumulate = false;  // add to c, before any activation
  const void* bias = nullptr;
  Activation activation = Activation::identity;
  Matrix saved;            // the activation's outputs, shaped as c, with contiguous rows
  double saved_scale = 1;  // undoes dropout's scaling of them
  Precision precision = Precision::full;
  bool skips_zeros = false;  // a zero in a may hide an infinity or a NaN in b
  Upcoming upcoming;
};

// A first layer on sparse rows Z = standardizer(x[rows]), which are never made dense.
//   forward:  outputs = activation(Z · W + b)
//   backward: [W; b] = [Z 1]ᵀ · outputs, or += with `accumulate`
struct SparseLayer {
  SparseMatrix x;
  Selection rows;
  Standardizer standardizer;
  Matrix parameters;  // packed: x.cols rows of W, then b if there is one more row
  Matrix outputs;     // with contiguous rows
  Activation activation = Activation::identity;
  bool accumulate = false;
};

// Zeroes each value with probability `rate` and scales the rest by 1 / (1 - rate), in place. Row i
// draws from random_bits(step->dropout_key + layer, first_row + i).
struct Dropout {
  Matrix values;  // real, with contiguous rows
  double rate = 0;
  const StepState* step = nullptr;
  Index layer = 0, first_row = 0, first_unit = 0;
};

enum class Reduction : std::uint8_t { none, sum, mean };

// A loss and its gradient from one visit to the outputs. Row i meets row rows[i] of the targets.
// Any offsets are added to the outputs in place.
struct Loss {
  Criterion criterion;
  Matrix outputs;  // float, with contiguous rows
  Targets targets;
  Selection rows;
  Matrix gradient;  // optional; as `outputs`, and may be it
  double gradient_scale = 1;

  // Training adds the weighted losses to one sum for each term.
  double* sums = nullptr;

  // A single operation stores its real result instead: one number, or with Reduction::none one for
  // each row (softmax) or output. A mean divides the gradient too, and divides as PyTorch does,
  // but a softmax's divisor covers all of the targets, so that rows can come in several calls. It
  // leaves out the row weights; if it is 0, so are the loss and the gradient. A pointwise single
  // operation has only `values`, row for row.
  Matrix result;
  Reduction reduction = Reduction::sum;

  // Softmax only, with PyTorch's meaning.
  const void* class_weight = nullptr;  // real
  double label_smoothing = 0;
  Index ignore_index = -100;
};

// y = activation(x), for floats with contiguous rows; y may be x.
struct Activate {
  Matrix x, y;
  Activation activation = Activation::identity;
};

// Along each row, for floats with contiguous rows; y may be x.
struct Softmax {
  Matrix x, y;
  bool log = false;
};

// Reads a model's outputs: picks each row's class, and notices NaN and infinity.
struct Decide {
  Matrix outputs;  // real, with contiguous rows
  Index* classes =
      nullptr;  // optional: the first largest output; for one output, whether it is > 0
  std::int32_t* non_finite{};  // set to 1 if any output is; never cleared
};

// Packed floats of one shape. The state has the parameters' type, or is float32 for 16-bit ones.
struct UpdateBlock {
  Matrix parameters, gradient;
  Matrix first, second;   // SGD's velocity, if any; Adam's two moments
  bool penalized = true;  // intercepts take no l1 or l2
};

struct Update {
  UpdateRule rule;
  const UpdateBlock* blocks = nullptr;  // on the host
  Index block_count = 0;
  StepState step;
  const StepState* stored_step = nullptr;  // replaces `step`
  // For a sweep, replaces rule.tuning: packed real rows of lr, momentum, l2 and l1, with a column
  // for each column of the blocks.
  Matrix column_tuning;
};

// Merges weighted rows into running statistics. Rows of weight 0 do not count, but a NaN or an
// infinity in any row makes its column's mean NaN. Of sparse rows, only stored entries are merged.
struct ColumnStatistics {
  enum Row { weight, mean, squared_deviations, least, greatest, at_least, at_greatest, kRows };

  Features x;
  Selection rows;
  Matrix weights;               // optional, real
  DType real = DType::float32;  // the type of sparse values
  Matrix statistics;            // packed float64, kRows × columns; all zero before the first rows
};

}  // namespace fastlin
