// Starting kernels. Grids and blocks have one dimension.
#pragma once

#include "cuda/intrinsics.cuh"
#include "cuda/kernels/kernels.hpp"

namespace fastlin::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kThreads = 256;
inline constexpr int kPortableCluster = 8;  // larger ones must be asked for

// The least power of two that is at least `count`, within [1, most].
FASTLIN_INLINE int power_of_two(Index count, int most) {
  int power = 1;
  while (power < count && power < most) power *= 2;
  return power;
}

// How many of `wanted` blocks to start, for a kernel whose blocks loop over the rest.
inline Index enough_blocks(const Card& card, Index wanted) {
  return min<Index>(wanted, 16 * card.processors);
}

struct Grid {
  Index blocks = 1;
  int threads = kThreads;
  Index shared_bytes = 0;
  int cluster = 1;           // blocks in each cluster
  bool cooperative = false;  // all the blocks run at once
};

// A grid in CUDA's terms, with the kernel allowed whatever it needs beyond the defaults.
class Configuration {
 public:
  template <class Kernel>
  Configuration(const Stream& stream, Kernel* kernel, const Grid& grid) {
    if (grid.blocks > INT32_MAX) check(cudaErrorInvalidConfiguration, "sizing a grid");
    config_.gridDim = dim3(static_cast<unsigned>(grid.blocks));
    config_.blockDim = dim3(grid.threads);
    config_.dynamicSmemBytes = grid.shared_bytes;
    config_.stream = stream.handle;
    config_.attrs = &attribute_;
    config_.numAttrs = grid.cluster > 1 || grid.cooperative;
    if (grid.cooperative) {
      attribute_.id = cudaLaunchAttributeCooperative;
      attribute_.val.cooperative = 1;
    } else {
      attribute_.id = cudaLaunchAttributeClusterDimension;
      attribute_.val.clusterDim.x = grid.cluster;
      attribute_.val.clusterDim.y = attribute_.val.clusterDim.z = 1;
    }
    // Always the same value, so that two threads cannot lower each other's limit.
    if (grid.shared_bytes > 48 << 10) {
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 stream.card.shared_bytes),
            "asking for shared memory");
    }
    if (grid.cluster > kPortableCluster) {
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
            "asking for a large cluster");
    }
  }
  Configuration(const Configuration&) = delete;

  const cudaLaunchConfig_t* get() const { return &config_; }

 private:
  cudaLaunchConfig_t config_{};
  cudaLaunchAttribute attribute_{};
};

template <class... Parameters, class... Arguments>
void launch(const Stream& stream, void (*kernel)(Parameters...), const Grid& grid,
            const Arguments&... arguments) {
  if (grid.blocks == 0) return;
  check(cudaLaunchKernelEx(Configuration(stream, kernel, grid).get(), kernel, arguments...),
        "launching a kernel");
}

template <class Kernel>
bool cluster_fits(const Stream& stream, Kernel* kernel, const Grid& grid) {
  int clusters = 0;
  const cudaError_t status =
      cudaOccupancyMaxActiveClusters(&clusters, kernel, Configuration(stream, kernel, grid).get());
  ignore(status);  // a size that the card lacks is an error
  return status == cudaSuccess && clusters > 0;
}

// Deals the cells of a table out to a grid, with neighbouring threads on neighbouring columns.
class Cells {
 public:
  Cells(Index rows, Index cols)
      : rows_(rows),
        cols_(cols),
        lanes_(power_of_two(cols, kThreads)),
        across_(ceil_div(cols, lanes_)),
        tiles_(across_ * ceil_div(rows, kThreads / lanes_)) {}

  Grid grid(const Card& card) const { return {enough_blocks(card, tiles_)}; }

  // Calls body(row, column) for each of this thread's cells.
  template <class Body>
  __device__ __forceinline__ void for_each(Body body) const {
    const int down = threadIdx.x / lanes_, right = threadIdx.x % lanes_, height = kThreads / lanes_;
    for (Index tile = blockIdx.x; tile < tiles_; tile += gridDim.x) {
      const Index row = tile / across_ * height + down, col = tile % across_ * lanes_ + right;
      if (row < rows_ && col < cols_) body(row, col);
    }
  }

 private:
  Index rows_, cols_;
  int lanes_;
  Index across_, tiles_;
};

}  // namespace fastlin::cuda
