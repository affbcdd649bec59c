// One step maximises the dual over all of a row's shares q. Moving them by δ moves the row's own
// outputs z by -s·δ, where s is its gain times its squared length, so the step solves
//
//     log(q + δ) + s·δ = z - ν,    Σ δ = 0
//
// for δ and the normaliser ν. Newton's method does that on the logarithms, mostly in one iteration.
#include "cpu/dual_steps.hpp"

#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/softmax_row.hpp"
#include "cpu/kernels/sparse.hpp"

namespace fastlin::cpu::FASTLIN_ISA {
namespace {

template <class T>
class Stepper {
  using V = Vec<T>;
  using M = Math<V>;
  static constexpr Index W = kWidth<T>;

 public:
  explicit Stepper(const DualSteps<T>& op) : op_(op), width_(op.outputs.cols) {}

  // Replaces the row's `outputs` with the change in the weights.
  void step(DualRow<T>& row, T squared_length, T* outputs) const {
    measure(row, outputs);
    const bool solved = solve(row, squared_length, outputs);
    for (Index k = 0; k < width_; k += W) {
      // The last iteration is taken on the shares themselves, which keeps the digits of a small δ.
      const V before = load(row.shares + k), now = load(shares_ + k);
      const V rise = solved ? (now - before) + now * load(moves_ + k) : V{};
      const V change = -row.gain * rise;
      store(row.shares + k, before + rise);
      store(outputs + k, change);
      store(op_.intercepts + k, load(op_.intercepts + k) + change * load(op_.constant_squares + k));
    }
  }

 private:
  // Probabilities below exp(kLowestOutput) are nothing beside 1, and all count as that.
  static constexpr T kLowestOutput = -40, kLeastShare = T(1e-35);
  static constexpr T kLongestLastMove = T(0.25);
  static constexpr int kMostIterations = 60;

  // Completes the outputs, less the largest, and starts the iteration from the row's shares.
  void measure(DualRow<T>& row, T* outputs) const {
    for (Index k = 0; k < width_; k += W)
      store(outputs + k, load(outputs + k) + load(op_.intercepts + k));
    const T largest = largest_in_row(outputs, width_), of_label = outputs[row.label] - largest;
    T* const powers = moves_;
    V sum{};
    for (Index k = 0; k < width_; k += W) {
      const V output = max(load(outputs + k) - largest, broadcast(kLowestOutput));
      const V share = load(row.shares + k), power = M::decay(output);
      store(outputs + k, output), store(powers + k, power), store(shares_ + k, share);
      store(logs_ + k, M::log(max(share, broadcast(kLeastShare))));
      sum += power;
    }
    const T total = reduce_sum(sum), inverse = 1 / total, log_total = M::log(broadcast(total))[0];
    V divergence{};
    for (Index k = 0; k < width_; k += W) {
      divergence += (load(powers + k) * inverse - load(shares_ + k)) *
                    (load(outputs + k) - log_total - load(logs_ + k));
    }
    row.loss = log_total - of_label;
    row.divergence = reduce_sum(divergence);
  }

  // Leaves shares that the relative `moves_` bring to the solution.
  bool solve(const DualRow<T>& row, T squared_length, const T* outputs) const {
    const T gain = row.gain / op_.relaxation;
    for (int iteration = 0; iteration < kMostIterations; ++iteration) {
      V excess{}, response{};
      for (Index k = 0; k < width_; k += W) {
        const V s = gain * (squared_length + load(op_.constant_squares + k));
        const V share = load(shares_ + k), rise = share - load(row.shares + k);
        const V residual = load(outputs + k) - load(logs_ + k) - s * rise;
        const V damping = T(1) / (T(1) + s * share);
        store(moves_ + k, residual), store(dampings_ + k, damping);
        excess += rise + share * damping * residual, response += share * damping;
      }
      const T normaliser = reduce_sum(excess) / reduce_sum(response);
      V longest{};
      for (Index k = 0; k < width_; k += W) {
        const V move = (load(moves_ + k) - normaliser) * load(dampings_ + k);
        store(moves_ + k, move);
        longest = max(longest, M::abs(move));
      }
      if (!(reduce_max(longest) > kLongestLastMove)) return true;

      // Beyond a share of 1 / s the equation turns exponential, and a rise would overshoot by far.
      const V knee = -M::log(broadcast(1 + gain * squared_length));
      for (Index k = 0; k < width_; k += W) {
        const V from = load(logs_ + k), to = min(from + load(moves_ + k), max(from, knee) + T(1));
        store(logs_ + k, to), store(shares_ + k, M::decay(to));
      }
    }
    return false;
  }

  const DualSteps<T>& op_;
  const Index width_;
  Scratch scratch_;
  T *const shares_ = scratch_.take<T>(width_), *const logs_ = scratch_.take<T>(width_);
  T *const moves_ = scratch_.take<T>(width_), *const dampings_ = scratch_.take<T>(width_);
};

template <class T>
T squared_length(const T* values, Range entries) {
  Vec<T> sum{};
  for_vectors<T>(entries,
                 [&](auto slot) FASTLIN_LAMBDA { sum += slot.read(values) * slot.read(values); });
  return reduce_sum(sum);
}

// to += Σ factors[j] × row j of `from`.
template <class T>
void add_rows(const T* factors, const Matrix& from, T* to) {
  for (Index k = 0; k < from.cols; k += kWidth<T>) {
    Vec<T> sum = load(to + k);
    for (Index j = 0; j < from.rows; ++j) sum += factors[j] * load(from.at<T>(j) + k);
    store(to + k, sum);
  }
}

// The rows come in random order, and each is too short for the hardware to catch on.
template <class T>
void fetch_ahead(const DualSteps<T>& op, Index i) {
  const SparseTile<T, std::int32_t>& x = op.sparse;
  if (i + 2 < op.outputs.rows) {
    __builtin_prefetch(op.rows + op.order[i + 2]);
    if (!op.gram) __builtin_prefetch(x.starts + op.order[i + 2]);
  }
  if (i + 1 >= op.outputs.rows) return;
  const Index next = op.order[i + 1];
  prefetch_to_l2(op.rows[next].shares, op.outputs.cols * sizeof(T));
  if (op.gram) return;
  const Index first = x.starts[next], count = x.starts[next + 1] - first;
  prefetch_to_l2(x.columns + first, count * sizeof(std::int32_t));
  prefetch_to_l2(x.values + first, count * sizeof(T));
}

}  // namespace

template <class T>
void dual_steps(const DualSteps<T>& op) {
  const Stepper<T> stepper(op);
  for (Index i = 0; i < op.outputs.rows; ++i) {
    fetch_ahead(op, i);
    DualRow<T>& row = op.rows[op.order[i]];
    const Matrix outputs = op.outputs.row_range({i, i + 1});
    if (op.gram) {
      add_rows(op.gram.template at<T>(i), op.outputs.row_range({0, i}), outputs.at<T>());
      stepper.step(row, *op.gram.template at<T>(i, i), outputs.at<T>());
    } else {
      const SparseTile<T, std::int32_t> z{1, op.sparse.starts + op.order[i], op.sparse.columns,
                                          op.sparse.values};
      Sparse<T>::multiply(z, op.weights, outputs.at<T>(), outputs);
      stepper.step(row, squared_length(z.values, {z.starts[0], z.starts[1]}), outputs.at<T>());
      Sparse<T>::scatter(z, outputs, op.weights, {0, op.weights.rows});
    }
  }
}

template void dual_steps(const DualSteps<float>&);
template void dual_steps(const DualSteps<double>&);

}  // namespace fastlin::cpu::FASTLIN_ISA
