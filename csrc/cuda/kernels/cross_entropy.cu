// Softmax cross-entropy. Every option comes down to a target t for each class: the loss is
// Σ t · (log Σ exp(x) - x), and its gradient is softmax(x) · Σ t - t.
#include "cuda/kernels/row_team.cuh"

namespace fastlin::cuda {
namespace {

template <class T>
__device__ T class_weight(const Loss& op, Index col) {
  return op.class_weight ? static_cast<const T*>(op.class_weight)[col] : T(1);
}

// A mean over labels divides by the total class weight of all of them, selected or not. Block b
// stores part b of that.
template <class T>
__global__ void count_labels_kernel(const Loss op, double* parts) {
  double sum = 0;
  for (Index row = blockIdx.x * kThreads + threadIdx.x; row < op.targets.labels.rows;
       row += kWarp * kThreads) {
    const Index label = label_of(op.targets, row);
    if (label == op.ignore_index) continue;
    sum += label >= 0 && label < op.outputs.cols ? class_weight<T>(op, label) : T(1);
  }
  sum = sum_block(sum);
  if (threadIdx.x == 0) parts[blockIdx.x] = sum;
}

template <class S>
__global__ void __launch_bounds__(Teams::kMostThreads, sizeof(S) == 8 ? 1 : 2)
    cross_entropy_kernel(const __grid_constant__ Loss op, const Teams teams, const Divisor divisor,
                         const Index width, double* partials) {
  using T = Real<S>;
  constexpr int N = kPerPack<S>;
  const Targets& targets = op.targets;
  const Index member = teams.member();
  const T gradient_scale = T(op.gradient_scale * divisor.reciprocal());
  const T kept = T(1 - op.label_smoothing), spread = T(op.label_smoothing / double(width));
  const bool one_target = !targets.values && op.label_smoothing == 0;

  double sum = 0;
  teams.for_each_row([&](Index row) {
    const bool present = row < op.outputs.rows;
    const Index source = present ? op.rows[row] : 0;
    const Index label = present && targets.labels ? label_of(targets, source) : 0;
    const bool ignored = !present || (targets.labels && label == op.ignore_index);
    const bool invalid = label < 0 || label >= width;
    // There is no raising an error from here, so a label out of range makes its row NaN.
    const T weight = ignored ? T(0) : invalid ? T(NAN) : weight_of<T>(targets.weights, source);
    const auto target = [&](Index col) {
      const T given = targets.values ? widen<T>(*targets.values.at<S>(source, col)) : col == label;
      return class_weight<T>(op, col) * (kept * given + spread);
    };

    const RowShare<S> share(teams, op.outputs.at<S>(row, member * width), present ? width : 0);
    Normalizer<T> normalizer = share.normalizer();
    const bool sum_targets = targets.values || (!one_target && op.class_weight);
    if (sum_targets) share.for_each_column([&](Index col) { normalizer.extra += target(col); });
    normalizer = teams.combine(normalizer);
    const T mass = sum_targets ? normalizer.extra : invalid ? T(1) : class_weight<T>(op, label);
    const T log_total = Math<T>::log(normalizer.total);
    const T scale = gradient_scale * weight, gain = scale * mass / normalizer.total;

    T loss = 0;
    share.revisit([&](Index first, Pack<S, N> pack) {
      if (ignored) {
        pack = {};
      } else if (one_target && (label < first || label >= first + N)) {
        if (!op.gradient) return;
#pragma unroll
        for (int i = 0; i < N; ++i) {
          pack.at[i] = round_to<S>(exp_for<S>(widen<T>(pack.at[i]) - normalizer.largest) * gain);
        }
      } else {
#pragma unroll
        for (int i = 0; i < N; ++i) {
          const T wanted = first + i >= 0 && first + i < width ? target(first + i) : T(0);
          const T centred = widen<T>(pack.at[i]) - normalizer.largest;
          loss += cross_entropy_term(wanted, centred, log_total);
          pack.at[i] = round_to<S>(exp_for<S>(centred) * gain - scale * wanted);
        }
      }
      if (op.gradient) store_pack(pack, op.gradient.at<S>(row, member * width), first, width);
    });
    loss *= weight;

    if (partials) {
      sum += loss;
    } else if (op.result) {
      loss = teams.combine(Sum<T>{loss}).value;
      if (present && teams.rank() == 0) *op.result.at<T>(row) = loss;
    }
  });

  if (!partials) return;
  sum = sum_block(sum);
  const Index part = blockIdx.x % (teams.crews * teams.blocks);
  if (threadIdx.x == 0) partials[part * op.criterion.members + member] = sum;
}

}  // namespace

void cross_entropy(const Stream& stream, const Loss& op) {
  const bool mean = op.reduction == Reduction::mean, counts = mean && op.targets.labels;
  const Scratch<double> label_weights(stream, counts ? kWarp : 0);
  const Divisor divisor{mean ? double(op.targets.values.rows) : 1, label_weights.data()};

  const Index members = op.criterion.members;
  const Teams teams = with_stored_float(op.outputs.dtype, [&]<class S>() {
    return Teams::plan(stream, cross_entropy_kernel<S>, op.outputs, members);
  });
  const Index parts = teams.crews * teams.blocks;
  const bool adds_up = op.reduction != Reduction::none;
  const Scratch<double> partials(stream, adds_up ? parts * members : 0);

  with_stored_float(op.outputs.dtype, [&]<class S>() {
    if (counts) {
      launch(stream, count_labels_kernel<Real<S>>, {kWarp, kThreads, kSumBlockBytes}, op,
             label_weights.data());
    }
    launch(stream, cross_entropy_kernel<S>, teams.grid(members), op, teams, divisor,
           op.outputs.cols / members, partials.data());
  });
  if (adds_up) add_up(stream, {partials.data(), parts, members, op.sums, op.result, divisor});
}

}  // namespace fastlin::cuda
