// The pieces of the passes that keep a model in shared memory from their first step to their last.
// All of a block's kThreads threads call each of them.
#pragma once

#include <optional>

#include "cuda/kernels/sums.cuh"
#include "cuda/kernels/update.cuh"

namespace fastlin::cuda {

// The blocks that take each step together. They trade partial results through global memory,
// which in practice is the L2 cache.
enum class Team : std::uint8_t { block, cluster, grid };

__device__ __forceinline__ void synchronize(Team team) {
  if (team == Team::block) __syncthreads();
  if (team == Team::cluster) cluster_sync();
  if (team == Team::grid) grid_sync();
}

inline Team team_of(const Grid& grid) {
  return grid.cooperative ? Team::grid : grid.cluster > 1 ? Team::cluster : Team::block;
}

inline constexpr int kLargestCluster = 16;

// Blocks for a step of `work` multiply-adds. A cluster's barrier is several times quicker than a
// grid's, so a cluster is given more work before it is outgrown.
inline Index team_size(const Card& card, double work) {
  constexpr double kWorthABarrier = 1e5;
  if (work <= kWorthABarrier) return 1;
  if (card.clusters && work <= 4 * kWorthABarrier * kLargestCluster) {
    return power_of_two(Index(2 * work / kWorthABarrier), kLargestCluster);
  }
  return Index(min<double>(work / kWorthABarrier + 1, card.processors));
}

// A grid whose blocks can wait for each other, if the card can run one.
template <class Kernel>
std::optional<Grid> team_grid(const Stream& stream, Kernel* kernel, Index blocks, Index bytes) {
  const Card& card = stream.card;
  if (bytes > card.shared_bytes) return {};
  if (blocks == 1) return Grid{1, kThreads, bytes};
  if (card.clusters && blocks == power_of_two(blocks, kLargestCluster)) {
    const Grid cluster{blocks, kThreads, bytes, int(blocks)};
    if (cluster_fits(stream, kernel, cluster)) return cluster;
  }
  if (!card.cooperative || blocks > card.processors) return {};
  return Grid{blocks, kThreads, bytes, 1, true};
}

// A place in shared memory, planned on the host.
template <class T>
struct Shared {
  int offset = 0;

  __device__ __forceinline__ T* get() const {
    return reinterpret_cast<T*>(shared_memory() + offset);
  }
};

class SharedPlan {
 public:
  template <class T>
  Shared<T> take(Index count) {
    const Index offset = bytes_;
    bytes_ += round_up(count * Index{sizeof(T)}, 16);
    return {static_cast<int>(offset)};  // meaningless if the plan turns out not to fit
  }
  Index bytes() const { return bytes_; }

 private:
  Index bytes_ = 0;
};

// Rows an odd distance apart keep a column out of each other's banks.
FASTLIN_INLINE int pitch_for(Index cols) { return static_cast<int>(cols) | 1; }

// The pass as a kernel may have it, without its pointer to the host.
inline Pass for_kernel(Pass pass) {
  pass.model.widths = nullptr;
  return pass;
}

__device__ __forceinline__ int floor_log2(int value) { return 31 - __clz(max(value, 1)); }
__device__ __forceinline__ int ceil_log2(int value) { return floor_log2(2 * value - 1); }

// Calls body(row, column) for this thread's cells of a tile.
template <class Body>
__device__ __forceinline__ void for_each_cell(int rows, int cols, Body body) {
  const int shift = min(ceil_log2(cols), floor_log2(kWarp));
  for (int row = threadIdx.x >> shift; row < rows; row += kThreads >> shift) {
    for (int col = threadIdx.x & ((1 << shift) - 1); col < cols; col += 1 << shift) body(row, col);
  }
}

// Unrolled by hand: nvcc would take a loop's remainder one load at a time, and most counts are
// small.
template <class To, class From>
__device__ __forceinline__ void copy(To* to, const From* from, int count) {
  constexpr int kInFlight = 8;
#pragma unroll 1
  for (int first = threadIdx.x; first < count; first += kInFlight * kThreads) {
    From values[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (const int at = first + i * kThreads; at < count) values[i] = from[at];
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (const int at = first + i * kThreads; at < count) to[at] = values[i];
    }
  }
}

// The sum over a team's blocks of a value that each has stored, `stride` apart.
template <class T>
__device__ __forceinline__ T sum_over_team(const T* first, int stride) {
  T sum = 0;
#pragma unroll 8
  for (unsigned block = 0; block < gridDim.x; ++block) sum += first[block * stride];
  return sum;
}

// An operand of a product: `count` lines along k.
template <class T>
struct Lines {
  const T* data;
  int count, line_stride, k_stride;
};

// c[i][j] = Σ a[i][k] · b[j][k], or += that. Each thread takes 4 × 4 sums; where that would leave
// threads idle, several neighbours share them and split k.
template <class T>
__device__ __forceinline__ void product(Lines<T> a, Lines<T> b, int depth, T* c, int pitch,
                                        bool accumulate = false) {
  const int down = (a.count + 3) / 4, across = (b.count + 3) / 4, tiles = down * across;
  const int spare = floor_log2(kThreads) - ceil_log2(tiles);
  const int shift = max(min(min(spare, floor_log2(depth / 4)), floor_log2(kWarp)), 0);
  const int lanes = 1 << shift, lane = threadIdx.x & (lanes - 1);

  for (int warp = threadIdx.x / kWarp * kWarp; warp < tiles * lanes; warp += kThreads) {
    const int tile = (warp + threadIdx.x % kWarp) >> shift, row = tile / across;
    const int col = tile - row * across;
    const T *left[4], *right[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      left[i] = a.data + min(row + i * down, a.count - 1) * a.line_stride;
      right[i] = b.data + min(col + i * across, b.count - 1) * b.line_stride;
    }
    // Lines an even distance apart may all start in one bank, so each starts at a different k.
    const int skew = b.line_stride % 2 == 0 && depth >= kWarp ? col * lanes % kWarp : 0;
    T sums[16] = {};
#pragma unroll 2
    for (int turn = lane; turn < depth; turn += lanes) {
      const int k = turn + skew - (turn + skew >= depth ? depth : 0);
      T x[4], y[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) x[i] = left[i][k * a.k_stride], y[i] = right[i][k * b.k_stride];
#pragma unroll
      for (int i = 0; i < 16; ++i) sums[i] += x[i / 4] * y[i % 4];
    }
    for (int mask = lanes / 2; mask > 0; mask /= 2) {
#pragma unroll
      for (T& sum : sums) sum += __shfl_xor_sync(kAllLanes, sum, mask);
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int c_row = row + i / 4 * down, c_col = col + i % 4 * across;
      if ((i & (lanes - 1)) != lane || tile >= tiles || c_row >= a.count || c_col >= b.count)
        continue;
      T& result = c[c_row * pitch + c_col];
      result = accumulate ? result + sums[i] : sums[i];
    }
  }
}

// The next tile's row numbers, asked for a tile ahead, so that neither they nor the rows
// themselves keep a step waiting on the GPU's main memory.
template <int kPerThread>
class Lookahead {
 public:
  static constexpr int kMostRows = kPerThread * kThreads;

  __device__ __forceinline__ void fetch(Selection rows) {
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      const int position = threadIdx.x + i * kThreads;
      rows_[i] = position < rows.count ? rows[position] : -1;
    }
  }

  // Starts those rows' `cols` and their targets on the way to the L2 cache.
  __device__ __forceinline__ void prefetch_rows(const Examples& examples, Range cols) const {
#pragma unroll
    for (const Index row : rows_) {
      if (row < 0) continue;
      prefetch_span(examples.features.dense, row, cols);
      prefetch_span(examples.targets.labels, row, {0, 1});
      prefetch_span(examples.targets.values, row, {0, 1});
      prefetch_span(examples.targets.weights, row, {0, 1});
    }
  }

  __device__ __forceinline__ void publish(Index* sources) const {
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      if (rows_[i] >= 0) sources[threadIdx.x + i * kThreads] = rows_[i];
    }
  }

 private:
  __device__ static void prefetch_span(const Matrix& matrix, Index row, Range cols) {
    if (!matrix || !matrix.has_contiguous_rows()) return;
    const int item = int(size_of(matrix.dtype)), bytes = int(cols.size()) * item;
    const char* first =
        static_cast<char*>(matrix.data) + (row * matrix.row_stride + cols.begin) * item;
#pragma unroll 1
    for (int at = 0; at < bytes; at += 128) prefetch(first + at);
    if (bytes > item) prefetch(first + bytes - item);
  }

  Index rows_[kPerThread];
};

// As load_rows, for values stored as S, and N neighbouring ones to an instruction.
template <int N, class S, class T>
__device__ __forceinline__ void load_packs(const Pass& pass, const Index* sources, int rows,
                                           Range cols, T* tile, int pitch) {
  constexpr int kInFlight = sizeof(Pack<S, N>) > 16 ? 4 : 8;
  const Matrix& x = pass.examples.features.dense;
  const int packs = int(cols.size()) / N;
  const int shift = min(ceil_log2(packs), floor_log2(kThreads)), height = kThreads >> shift;
  for (int pack = threadIdx.x & ((1 << shift) - 1); pack < packs; pack += 1 << shift) {
    const int col = pack * N;
    const S* column = x.at<S>(0, cols.begin + col);
    T centres[N], scales[N];
#pragma unroll
    for (int j = 0; j < N; ++j) {
      centres[j] = shift_of<T>(pass.model.standardizer, cols.begin + col + j);
      scales[j] = scale_of<T>(pass.model.standardizer, cols.begin + col + j);
    }
#pragma unroll 1
    for (int top = threadIdx.x >> shift; top < rows; top += kInFlight * height) {
      Pack<S, N> stored[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const Index source = sources[min(top + i * height, rows - 1)];
        stored[i] = *reinterpret_cast<const Pack<S, N>*>(column + source * x.row_stride);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int row = top + i * height;
        if (row >= rows) continue;
#pragma unroll
        for (int j = 0; j < N; ++j) {
          tile[row * pitch + col + j] =
              standardize(widen<T>(stored[i].at[j]), centres[j], scales[j]);
        }
      }
    }
  }
}

// tile[i] = the standardised `cols` of row sources[i]. Pixels, and values of the model's own type,
// are read a quad at a time where the rows are aligned for that.
template <class T>
__device__ __forceinline__ void load_rows(const Pass& pass, const Index* sources, int rows,
                                          Range cols, T* tile, int pitch) {
  const Matrix& x = pass.examples.features.dense;
  with_any(x.dtype, [&]<class S>() {
    Index done = 0;
    if constexpr (std::is_same_v<S, T> || sizeof(S) == 1) {
      const auto starts =
          reinterpret_cast<std::uintptr_t>(x.at<S>(0, cols.begin)) | x.row_stride * sizeof(S);
      if (x.col_stride == 1 && starts % alignof(Pack<S, kQuad>) == 0) {
        load_packs<kQuad, S>(pass, sources, rows, cols, tile, pitch);
        done = cols.size() / kQuad * kQuad;
      }
    }
    load_packs<1, S>(pass, sources, rows, {cols.begin + done, cols.end}, tile + done, pitch);
  });
}

// A tile of a model's outputs, on their way to becoming the loss's gradient.
template <class T>
struct OutputTile {
  T* outputs;
  int rows, cols, pitch;
  const Index* sources;
  T* losses;  // room for rows × terms
};

template <class T>
__device__ __forceinline__ void softmax_losses(const Pass& pass, const OutputTile<T>& tile,
                                               T scale) {
  const Targets& targets = pass.examples.targets;
  const int members = int(pass.model.criterion.members), width = tile.cols / members;
  const int softmaxes = tile.rows * members, spare = floor_log2(kThreads) - ceil_log2(softmaxes);
  const int shift = max(min(min(spare, ceil_log2(width)), floor_log2(kWarp)), 0);
  const int lanes = 1 << shift, lane = threadIdx.x & (lanes - 1);

  for (int warp = threadIdx.x / kWarp * kWarp; warp < softmaxes * lanes; warp += kThreads) {
    const int which = (warp + threadIdx.x % kWarp) >> shift;
    const int classes = which < softmaxes ? width : 0, row = min(which, softmaxes - 1) / members;
    T* logits = tile.outputs + row * tile.pitch + (which - row * members) * width;
    const Index source = tile.sources[row], label = targets.labels ? label_of(targets, source) : 0;
    const T weight = weight_of<T>(targets.weights, source);
    const auto target = [&](int j) {
      return targets.values ? *targets.values.at<T>(source, j) : T(j == label);
    };

    T largest = -INFINITY, total = 0, mass = 0, loss = 0;
    for (int j = lane; j < classes; j += lanes) largest = max(largest, logits[j]);
    largest = max_lanes(largest, lanes);
    for (int j = lane; j < classes; j += lanes) {
      total += Math<T>::exp(logits[j] - largest);
      if (targets.values) mass += target(j);
    }
    total = sum_lanes(total, lanes);
    const T gain = (targets.values ? sum_lanes(mass, lanes) : T(1)) / total;
    const T log_total = Math<T>::log(total);
    for (int j = lane; j < classes; j += lanes) {
      const T centred = logits[j] - largest, wanted = target(j);
      loss += cross_entropy_term(wanted, centred, log_total);
      logits[j] = (Math<T>::exp(centred) * gain - wanted) * (weight * scale);
    }
    loss = sum_lanes(loss, lanes);
    if (classes > 0 && lane == 0) tile.losses[which] = loss * weight;
  }
}

// Out of line: inlined, every loss's constants would hold registers through the whole pass.
template <class T>
__device__ __attribute__((noinline)) LossPoint<T> pointwise_loss(const Criterion& criterion,
                                                                 T output, T target) {
  const auto [loss, slope, _] = PointwiseLoss<T>(criterion)(output, target);
  return {loss, slope};
}

// Replaces the outputs with the gradient of `scale` × the loss, and stores or adds each term's sum
// in `sums`. Its last barrier comes after the gradient is written.
template <class T>
__device__ __forceinline__ void tile_loss(const Pass& pass, const OutputTile<T>& tile, T scale,
                                          double* sums, bool accumulate) {
  const Criterion& criterion = pass.model.criterion;
  const Targets& targets = pass.examples.targets;
  const int width = tile.cols / int(criterion.members);
  if (targets.offsets) {
    for_each_cell(tile.rows, tile.cols, [&](int row, int col) {
      tile.outputs[row * tile.pitch + col] +=
          *targets.offsets.at<T>(tile.sources[row], col % width);
    });
    __syncthreads();
  }
  if (criterion.kind == LossKind::softmax_cross_entropy) {
    softmax_losses(pass, tile, scale);
  } else {
    for_each_cell(tile.rows, tile.cols, [&](int row, int col) {
      T& output = tile.outputs[row * tile.pitch + col];
      const T weight = weight_of<T>(targets.weights, tile.sources[row]);
      const T target = target_of<T>(targets, tile.sources[row], col % width, width);
      const auto [loss, slope, _] = pointwise_loss(criterion, output, target);
      tile.losses[row * tile.cols + col] = weighted_loss(loss, slope, weight);
      output = slope * (weight * scale);
    });
  }
  __syncthreads();

  // The last warps take this, since the first are the ones that small products keep busy.
  const int terms = int(criterion.terms(tile.cols)), lane = threadIdx.x % kWarp;
  for (int term = (kThreads - 1 - threadIdx.x) / kWarp; term < terms; term += kThreads / kWarp) {
    double sum = 0;
    for (int row = lane; row < tile.rows; row += kWarp) sum += tile.losses[row * terms + term];
    sum = sum_lanes(sum);
    if (lane == 0) sums[term] = accumulate ? sums[term] + sum : sum;
  }
}

// Each block's loss sums for each step, until they are added to the pass's own.
class LossParts {
 public:
  LossParts(const Stream& stream, const Pass& pass, Index blocks)
      : stream_(stream),
        totals_{.parts = blocks, .columns = count(pass), .add_to = pass.loss_sums},
        memory_(stream, blocks * totals_.columns) {
    totals_.partials = memory_.data();
    stream.zero(memory_.data(), blocks * totals_.columns * sizeof(double));  // for idle blocks
  }

  double* data() const { return memory_.data(); }
  void add_to_pass() const { add_up(stream_, totals_); }

 private:
  static Index count(const Pass& pass) {
    if (pass.goal == Pass::Goal::predict) return 0;
    return pass.model.terms() * (pass.goal == Pass::Goal::descend ? pass.step_count() : 1);
  }

  const Stream& stream_;
  Totals totals_;
  Scratch<double> memory_;
};

inline int state_arrays(const Optimizer& optimizer) {
  return (optimizer.first != nullptr) + (optimizer.second != nullptr);
}

// The run of the flat parameters that a block updates, with their optimiser state on chip. A value
// is only ever touched by one thread, so it needs no barriers.
template <class T>
class Owner {
 public:
  __device__ Owner(const Optimizer& optimizer, Range owned, T* state)
      : optimizer_(optimizer), begin_(int(owned.begin)), count_(int(owned.size())), state_(state) {
    if (optimizer.first) copy(state_, static_cast<T*>(optimizer.first) + begin_, count_);
    if (optimizer.second) copy(state_ + count_, static_cast<T*>(optimizer.second) + begin_, count_);
  }

  // weights[0] is the first of the run. The two functions take an index into all the parameters.
  template <class Gradient, class Penalized>
  __device__ __forceinline__ void update(const StepState& step, T* weights, Gradient gradient,
                                         Penalized penalized) const {
    const Matrix& tunings = optimizer_.column_tuning;
    for (int i = threadIdx.x; i < count_; i += kThreads) {
      const int at = begin_ + i, col = tunings ? at % int(tunings.cols) : 0;
      const auto tuning = tuning_of<T>(optimizer_.rule, tunings, step, col, penalized(at));
      T first = optimizer_.first ? state_[i] : T(0);
      T second = optimizer_.second ? state_[count_ + i] : T(0);
      weights[i] = descend(optimizer_.rule, tuning, step, weights[i], gradient(at), first, second);
      if (optimizer_.first) state_[i] = first;
      if (optimizer_.second) state_[count_ + i] = second;
    }
  }

  __device__ void store_state() const {
    if (optimizer_.first) copy(static_cast<T*>(optimizer_.first) + begin_, state_, count_);
    if (optimizer_.second)
      copy(static_cast<T*>(optimizer_.second) + begin_, state_ + count_, count_);
  }

 private:
  const Optimizer& optimizer_;
  int begin_, count_;
  T* state_;
};

}  // namespace fastlin::cuda
