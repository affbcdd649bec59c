// Softmax visits a row twice: for its normaliser, then for the results. The row waits in shared
// memory in between, so that the GPU's memory sees one read and one write.
//
// A row belongs to a team: a few lanes, a block or a cluster of blocks, as its width demands. Only
// what even the largest team cannot hold is read again.
#pragma once

#include <limits>

#include "cuda/kernels/sums.cuh"

namespace fastlin::cuda {

template <class S>
__device__ __forceinline__ Real<S> exp_for(Real<S> x) {
  if constexpr (sizeof(S) == 2) {
    return rough_exp(x);
  } else {
    return Math<S>::exp(x);
  }
}

// total = Σ exp(x - largest) over some of a row. `extra` is any other sum that travels with them.
template <class T>
struct Normalizer {
  T largest = std::numeric_limits<T>::lowest();  // finite, or a run of -inf would give NaN
  T total = 0, extra = 0;

  __device__ __forceinline__ Normalizer across(int lanes) const {
    const T common = max_lanes(largest, lanes);
    return {common, sum_lanes(total * Math<T>::exp(largest - common), lanes),
            sum_lanes(extra, lanes)};
  }
};

template <class T>
struct Sum {
  T value;

  __device__ __forceinline__ Sum across(int lanes) const { return {sum_lanes(value, lanes)}; }
};

struct Teams {
  static constexpr int kMostThreads = 512;
  static constexpr int kExchangeBytes = 512;  // at the start of shared memory; the rows follow

  int lanes = 1;  // a team's threads in one block: part of a warp, or all of the block
  int threads = kThreads;
  int blocks = 1;    // in a team
  int kept = 1;      // packs that each thread keeps in shared memory
  Index rounds = 0;  // of a row for each of a block's teams
  Index crews = 0;   // blocks or clusters that share those rounds, for each member

  // For `members` rows side by side in each row of `x`. Part of a card, such as a MIG instance, may
  // lack the processors for a cluster of the portable size.
  template <class Kernel>
  static Teams plan(const Stream& stream, Kernel* kernel, const Matrix& x, Index members = 1) {
    Teams teams(stream.card, x, members, stream.card.clusters ? kPortableCluster : 1);
    while (teams.blocks > 1 && !cluster_fits(stream, kernel, teams.grid(members))) {
      teams = Teams(stream.card, x, members, teams.blocks / 2);
    }
    return teams;
  }

  Teams(const Card& card, const Matrix& x, Index members, int most_blocks) {
    constexpr int kPacksPerThread = 8;  // 64 KiB for the largest block, so that several can run
    const Index item = size_of(x.dtype), bytes = x.cols / members * item;
    const auto starts = reinterpret_cast<std::uintptr_t>(x.data) | x.row_stride * item | bytes;
    const Index packs = ceil_div(bytes + (starts % 16 ? 16 - item : 0), 16);
    if (packs <= kWarp * kPacksPerThread) {
      lanes = power_of_two(ceil_div(packs, 4), kWarp);
    } else {
      lanes = threads = power_of_two(ceil_div(packs, kPacksPerThread), kMostThreads);
      blocks = power_of_two(ceil_div(packs, threads * kPacksPerThread), most_blocks);
    }
    const Index room = (card.shared_bytes - kExchangeBytes) / (threads * 16);
    kept = static_cast<int>(max<Index>(min(ceil_div(packs, lanes * blocks), room), 1));
    rounds = ceil_div(x.rows, threads / lanes);
    crews = min(rounds, ceil_div(32 * card.processors, blocks * members));
  }

  Grid grid(Index members = 1) const {
    return {crews * members * blocks, threads, kExchangeBytes + Index{kept} * threads * 16, blocks};
  }

  __device__ Index member() const { return blockIdx.x / blocks / crews; }
  // This thread's number within its team.
  __device__ int rank() const { return blockIdx.x % blocks * lanes + threadIdx.x % lanes; }

  // Calls body(row) as often in every thread of a crew, so some rows lie past the end.
  template <class Body>
  __device__ __forceinline__ void for_each_row(Body body) const {
    for (Index round = blockIdx.x / blocks % crews; round < rounds; round += crews) {
      body(round * (threads / lanes) + threadIdx.x / lanes);
    }
  }

  // Gives every thread of a team the combination of all their values.
  template <class V>
  __device__ __forceinline__ V combine(V value) const {
    static_assert((kMostThreads / kWarp + 1) * sizeof(V) <= kExchangeBytes);
    value = value.across(min(lanes, kWarp));
    if (lanes <= kWarp) return value;

    V* slots = reinterpret_cast<V*>(shared_memory());
    const int warps = lanes / kWarp;
    if (threadIdx.x % kWarp == 0) slots[threadIdx.x / kWarp] = value;
    __syncthreads();
    value = slots[threadIdx.x % warps].across(warps);
    if (blocks == 1) {
      __syncthreads();
      return value;
    }
    if (threadIdx.x == 0) slots[warps] = value;
    cluster_sync();
    value = *in_block(slots + warps, threadIdx.x % blocks);
    cluster_sync();  // no block may write again, or exit, while another reads its memory
    return value.across(blocks);
  }
};

// One thread's packs of a row. They lie on the memory's 16-byte boundaries, wherever the row
// starts, and are filled out with -inf. A thread reads back only what it kept itself.
template <class S>
class RowShare {
 public:
  using T = Real<S>;
  static constexpr int N = kPerPack<S>;

  __device__ RowShare(const Teams& teams, const S* row, Index width)
      : row_(row),
        width_(width),
        first_(teams.rank() * N - int(reinterpret_cast<std::uintptr_t>(row) % 16 / sizeof(S))),
        stride_(teams.lanes * teams.blocks * N),
        kept_(teams.kept) {
    if (width == 0) first_ = 0;
  }

  // The first visit. All the packs to keep are on their way at once, which hides their latency.
  __device__ __forceinline__ Normalizer<T> normalizer() const {
    for (int i = 0; i < kept_ && start(i) < width_; ++i) {
      if (is_whole_pack<N>(row_, start(i), width_)) {
        start_copy(&keep(i), row_ + start(i));
      } else {
        keep(i) = load(i);
      }
    }
    finish_copies();
    Normalizer<T> result;
    revisit([&](Index, Pack<S, N> pack) { add(pack, result); });
    return result;
  }

  // Any later one: calls visit(column, pack), where the first column may be negative.
  template <class Visit>
  __device__ __forceinline__ void revisit(Visit visit) const {
    for (int i = 0; start(i) < width_; ++i) visit(start(i), i < kept_ ? keep(i) : load(i));
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_column(Visit visit) const {
    for (int i = 0; start(i) < width_; ++i) {
      for (Index col = max<Index>(start(i), 0); col < min(start(i) + N, width_); ++col) visit(col);
    }
  }

 private:
  __device__ Index start(int i) const { return first_ + Index{i} * stride_; }
  __device__ Pack<S, N> load(int i) const {
    return load_pack<N>(row_, start(i), width_, 1, round_to<S>(-INFINITY));
  }
  __device__ static Pack<S, N>& keep(int i) {
    auto* packs = reinterpret_cast<Pack<S, N>*>(shared_memory() + Teams::kExchangeBytes);
    return packs[i * blockDim.x + threadIdx.x];
  }

  __device__ __forceinline__ static void add(const Pack<S, N> pack, Normalizer<T>& sum) {
    T largest = sum.largest;
#pragma unroll
    for (int i = 0; i < N; ++i) largest = max(largest, widen<T>(pack.at[i]));
    sum.total *= exp_for<S>(sum.largest - largest);
    sum.largest = largest;
#pragma unroll
    for (int i = 0; i < N; ++i) sum.total += exp_for<S>(widen<T>(pack.at[i]) - largest);
  }

  const S* row_;
  Index width_;
  int first_, stride_, kept_;
};

}  // namespace fastlin::cuda
