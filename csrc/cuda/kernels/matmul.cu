#include "cuda/kernels/matmul_tile.cuh"

namespace fastlin::cuda {
namespace {

using Large = TileShape<128, 128, 64, 32>;
using Medium = TileShape<64, 64, 32, 32>;
using Skinny = TileShape<128, 16, 32, 16>;

// a · bᵀ. For few rows and many columns it is the transpose of c, so that Skinny serves both.
template <class T>
struct Product {
  Matrix a, b;
  bool transposed;
  Index tiles_across, tiles;
  // With too few tiles to fill the card, k is cut into parts, whose products wait in `partials`.
  Index parts;
  T* partials;
};

// What a cell of c needs besides its sum. It is read apart from its use, so that a thread can have
// several cells' reads on their way at once.
template <class T>
struct Finish {
  T earlier = 0, bias = 0, saved = 0;

  __device__ __forceinline__ void load(const Matmul& op, Index row, Index col) {
    if (op.accumulate) earlier = op.c.at<T>(row)[col];
    if (op.bias) bias = static_cast<const T*>(op.bias)[col];
    if (op.saved) saved = op.saved.at<T>(row)[col];
  }

  __device__ __forceinline__ T operator()(const Matmul& op, T sum) const {
    sum = sum + earlier + bias;
    return op.saved ? through_activation(op.activation, sum, saved * T(op.saved_scale))
                    : fastlin::activate(op.activation, sum);
  }
};

// Some cells in one column of c, and their sums in shared memory.
template <class T>
struct Strip {
  static constexpr int kCells = 4;

  Index first_row, col;
  int row_step;
  const T* sums;
  int sum_step;

  // Calls body(cell, row) for those that c has.
  template <class Body>
  __device__ __forceinline__ void for_each(const Matrix& c, Body body) const {
    if (col >= c.cols) return;
#pragma unroll
    for (int i = 0; i < kCells; ++i) {
      if (const Index row = first_row + i * row_step; row < c.rows) body(i, row);
    }
  }

  __device__ __forceinline__ void store_part(const Matrix& c, T* part) const {
    for_each(c, [&](int i, Index row) { part[row * c.cols + col] = sums[i * sum_step]; });
  }

  __device__ __forceinline__ void finish(const Matmul& op) const {
    Finish<T> cells[kCells];
    for_each(op.c, [&](int i, Index row) { cells[i].load(op, row, col); });
    for_each(op.c,
             [&](int i, Index row) { op.c.at<T>(row)[col] = cells[i](op, sums[i * sum_step]); });
  }
};

template <class T, class Shape>
__device__ __forceinline__ bool all_finite(const Sums<T, Shape>& sums) {
  T zero = 0;
#pragma unroll
  for (int i = 0; i < Shape::kDown * Shape::kAcross * 4; ++i) {
    zero += 0 * sums[i / 4 / Shape::kAcross][i / 4 % Shape::kAcross][i % 4];
  }
  return zero == 0;
}

// As many as the engine's registers allow.
template <class Shape, Engine kEngine>
constexpr int kBlocksPerProcessor = Shape::kThreads < 256 ? 3 : 1 + (kEngine == Engine::tf32);

// In float64 that many blocks would not have the registers.
template <class T, class Shape, Engine kEngine>
__global__ void __launch_bounds__(Shape::kThreads,
                                  sizeof(T) == 4 ? kBlocksPerProcessor<Shape, kEngine> : 1)
    matmul_kernel(const __grid_constant__ Matmul op, const __grid_constant__ Product<T> product) {
  const Index tile = blockIdx.x % product.tiles, part = blockIdx.x / product.tiles;
  const Index first_row = tile / product.tiles_across * Shape::kRows;
  const Index first_col = tile % product.tiles_across * Shape::kCols;
  const Range depth = share(product.a.cols, part, product.parts, kStep);

  Sums<T, Shape> sums;
  multiply_tile<T, Shape, kEngine>(product.a, product.b, first_row, first_col, depth, sums);
  if constexpr (kEngine == Engine::split_tf32) {
    // Splitting an infinity gives NaN, so a tile that meets either is done again the plain way.
    if (!__syncthreads_and(all_finite<T, Shape>(sums))) {
      multiply_tile<T, Shape, Engine::fma>(product.a, product.b, first_row, first_col, depth, sums);
    }
  }

  // Each warp passes 16 rows at a time through shared memory. Then neighbouring lanes store
  // neighbouring columns, in a loop that holds the activations' code for only one strip.
  constexpr int kWidth = Shape::kWarpCols, kPitch = kWidth + 1;
  static_assert(Shape::kThreads / kWarp * 16 * kPitch <= 2 * Shape::kQuads * kQuad);
  static_assert(kWarp % kWidth == 0 && 16 * kWidth / kWarp % Strip<T>::kCells == 0);
  const int lane = threadIdx.x % kWarp;
  T* slab = reinterpret_cast<T*>(shared_memory()) + threadIdx.x / kWarp * 16 * kPitch;
#pragma unroll 1
  for (int down = 0; down < Shape::kDown; ++down) {
#pragma unroll
    for (int i = 0; i < Shape::kDown; ++i) {  // registers cannot be indexed at run time
      if (i != down) continue;
#pragma unroll
      for (int j = 0; j < 4 * Shape::kAcross; ++j) {
        const int row = lane / 4 * 2 + j % 4 / 2, col = j / 4 * 8 + lane % 4 * 2 + j % 2;
        slab[row * kPitch + col] = sums[i][j / 4][j % 4];
      }
    }
    __syncwarp();
    const bool transposed = product.transposed;
    const Index a_line = first_row + Shape::warp_row() + down * 16;
    const Index b_line = first_col + Shape::warp_col();
    const int right = transposed ? lane % 16 : lane % kWidth;
    const int height = transposed ? kWarp / 16 : kWarp / kWidth;
    const int row_pitch = transposed ? 1 : kPitch, col_pitch = transposed ? kPitch : 1;
#pragma unroll 1
    for (int done = 0; done < 16 * kWidth / kWarp; done += Strip<T>::kCells) {
      const int top = (transposed ? lane / 16 : lane / kWidth) + done * height;
      const Strip<T> strip{(transposed ? b_line : a_line) + top,
                           (transposed ? a_line : b_line) + right, height,
                           slab + top * row_pitch + right * col_pitch, height * row_pitch};
      if (product.partials) {
        strip.store_part(op.c, product.partials + part * op.c.size());
      } else {
        strip.finish(op);
      }
    }
    __syncwarp();
  }
}

template <class T>
__global__ void join_parts_kernel(const Matmul op, const Product<T> product, const Cells cells) {
  cells.for_each([&](Index row, Index col) {
    const T* partial = product.partials + row * op.c.cols + col;
    Finish<T> finish;
    finish.load(op, row, col);
    double sum = 0;
#pragma unroll 8
    for (Index part = 0; part < product.parts; ++part) sum += partial[part * op.c.size()];
    op.c.at<T>(row)[col] = finish(op, T(sum));
  });
}

template <class Shape>
Index tile_count(const Matrix& a, const Matrix& b) {
  return ceil_div(a.rows, Shape::kRows) * ceil_div(b.rows, Shape::kCols);
}

template <class T, class Shape, Engine kEngine>
void multiply(const Stream& stream, const Matmul& op, Product<T> product) {
  // A part is at least four steps long, to pay for its trip through memory.
  constexpr Index kLeastDepth = 4 * kStep;
  product.tiles_across = ceil_div(product.b.rows, Shape::kCols);
  product.tiles = tile_count<Shape>(product.a, product.b);
  const Index room = kBlocksPerProcessor<Shape, kEngine> * stream.card.processors / product.tiles;
  product.parts = max<Index>(min(room, product.a.cols / kLeastDepth), 1);

  const Scratch<T> partials(stream, product.parts > 1 ? product.parts * op.c.size() : 0);
  product.partials = partials.data();
  launch(stream, matmul_kernel<T, Shape, kEngine>,
         {product.tiles * product.parts, Shape::kThreads, 2 * Shape::kQuads * kQuad * sizeof(T)},
         op, product);
  if (!product.partials) return;
  const Cells cells(op.c.rows, op.c.cols);
  launch(stream, join_parts_kernel<T>, cells.grid(stream.card), op, product, cells);
}

template <class T, Engine kEngine>
void multiply_with(const Stream& stream, const Matmul& op) {
  const bool transposed = op.c.rows < op.c.cols && op.c.rows <= 2 * Skinny::kCols;
  const Matrix a = transposed ? op.b.transposed() : op.a;
  const Matrix b = transposed ? op.a : op.b.transposed();
  const Product<T> product{a, b, transposed};
  if (b.rows <= 2 * Skinny::kCols) return multiply<T, Skinny, kEngine>(stream, op, product);
  if constexpr (std::is_same_v<T, float>) {  // float64 sums would not fit in the registers
    const bool fills_card = 3 * tile_count<Large>(a, b) >= stream.card.processors;
    if (fills_card && min(a.rows, b.rows) > Medium::kRows) {
      return multiply<T, Large, kEngine>(stream, op, product);
    }
  }
  multiply<T, Medium, kEngine>(stream, op, product);
}

}  // namespace

void matmul(const Stream& stream, const Matmul& op) {
  if (op.c.size() == 0) return;
  if (op.c.dtype == DType::float64) return multiply_with<double, Engine::fma>(stream, op);
  if (op.precision != Precision::full && stream.card.tf32) {
    return multiply_with<float, Engine::tf32>(stream, op);
  }
  if (stream.card.split_tf32) return multiply_with<float, Engine::split_tf32>(stream, op);
  multiply_with<float, Engine::fma>(stream, op);
}

}  // namespace fastlin::cuda
