#include "cpu/kernels/coded.hpp"

#include "cpu/kernels/spans.hpp"
#include "cpu/scratch.hpp"

namespace fastlin::cpu::FASTLIN_ISA {
namespace {

// Up to a vector's worth of a tile's columns of numbers.
template <class T>
struct Strip {
  const T* numbers;
  const std::int32_t* places;
  Index stride, lanes;
  Vec<T> centres;

  FASTLIN_INLINE Strip(const CodedTile<T>& tile, Index first)
      : numbers(tile.all_numbers + first),
        places(tile.places + first),
        stride(tile.number_count),
        lanes(min<Index>(stride - first, kWidth<T>)),
        centres(tile.centres ? load_first(tile.centres + first, lanes) : Vec<T>{}) {}

  FASTLIN_INLINE Vec<T> operator[](Index row) const {
    return load_first(numbers + row * stride, lanes) - centres;
  }
};

// Asks for the row of a table that lies a tile further on, which may be beyond the table's end.
class NextTile {
 public:
  template <class V>
  FASTLIN_INLINE NextTile(const V* table, Index width, Selection rows)
      : stride_(width * sizeof(V)),
        first_(reinterpret_cast<std::uintptr_t>(table) +
               (rows.count > 0 ? rows[rows.count - 1] - rows[0] + 1 : 0) * stride_) {}

  FASTLIN_INLINE void fetch(Index row) const {
    __builtin_prefetch(reinterpret_cast<const void*>(first_ + row * stride_), 0, 2);
  }

 private:
  std::uintptr_t stride_, first_;
};

// Calls body.template operator()<N>(first) on runs of N codes, so that a row has no loop over them.
template <class Body>
FASTLIN_INLINE void for_each_run(Index codes, const Body& body) {
  constexpr int kLongest = 8;
  for (Index first = 0; first < codes; first += kLongest) {
    with_constant<kLongest>(codes - first,
                            [&]<int N>() FASTLIN_LAMBDA { body.template operator()<N>(first); });
  }
}

}  // namespace

template <class T>
void multiply_vector(const CodedTile<T> tile, const T* weights, T common, const Matrix outputs) {
  constexpr int W = kWidth<T>;
  Scratch scratch;
  T* const sums = scratch.take<T>(round_up(tile.rows, W));
  for (Index top = 0; top < tile.rows; top += W) store(sums + top, broadcast(common));

  for (Index first = 0; first < tile.number_count; first += W) {
    const Strip<T> strip(tile, first);
    const NextTile next(strip.numbers, strip.stride, tile.chosen);
    Vec<T> factors{};
    for (Index lane = 0; lane < strip.lanes; ++lane) factors[lane] = weights[strip.places[lane]];
    const auto add_square = [&](Index top, auto row_of) FASTLIN_LAMBDA {
      Vec<T> products[W], sum = load(sums + top);
      FASTLIN_UNROLL
      for (int i = 0; i < W; ++i) next.fetch(row_of(i)), products[i] = strip[row_of(i)] * factors;
      transpose<T>(products);
      FASTLIN_UNROLL
      for (int i = 0; i < W; ++i) sum += products[i];
      store(sums + top, sum);
    };
    const Selection rows = tile.chosen;
    Index top = 0;
    for (; !rows.order && top + W <= rows.count; top += W)
      add_square(top, [=](int i) FASTLIN_LAMBDA { return rows.first + top + i; });
    for (; top < rows.count; top += W)
      add_square(top, [=](int i) FASTLIN_LAMBDA { return rows[min(top + i, rows.count - 1)]; });
  }

  for_each_run(tile.code_count, [&]<int N>(Index first) FASTLIN_LAMBDA {
    const std::int32_t* const codes = tile.all_codes + first;
    const Index stride = tile.code_count;
    const NextTile next(codes, stride, tile.chosen);
    for_rows(tile.chosen, [=](Index i, Index row) FASTLIN_LAMBDA {
      next.fetch(row);
      T sum = sums[i];
      FASTLIN_UNROLL
      for (int j = 0; j < N; ++j) sum += weights[codes[row * stride + j]];
      sums[i] = sum;
    });
  });
  for (Index i = 0; i < tile.rows; ++i) *outputs.at<T>(i) = sums[i];
}

template <class T>
void scatter_vector(const CodedTile<T> tile, const Matrix deltas, T* sums) {
  for_each_run(tile.code_count, [&]<int N>(Index first) FASTLIN_LAMBDA {
    const std::int32_t* const codes = tile.all_codes + first;
    const Index stride = tile.code_count;
    for_rows(tile.chosen, [=](Index i, Index row) FASTLIN_LAMBDA {
      const T delta = *deltas.at<T>(i);
      FASTLIN_UNROLL
      for (int j = 0; j < N; ++j) sums[codes[row * stride + j]] += delta;
    });
  });

  for (Index first = 0; first < tile.number_count; first += kWidth<T>) {
    const Strip<T> strip(tile, first);
    Vec<T> sum{}, other_sum{};
    for_rows(tile.chosen, [&](Index i, Index row) FASTLIN_LAMBDA {
      // Two sums take turns, which hides the FMA's latency.
      const Vec<T> newest = other_sum + strip[row] * *deltas.at<T>(i);
      other_sum = sum;
      sum = newest;
    });
    sum += other_sum;
    for (Index lane = 0; lane < strip.lanes; ++lane) sums[strip.places[lane]] += sum[lane];
  }
}

template void multiply_vector(CodedTile<float>, const float*, float, Matrix);
template void multiply_vector(CodedTile<double>, const double*, double, Matrix);
template void scatter_vector(CodedTile<float>, Matrix, float*);
template void scatter_vector(CodedTile<double>, Matrix, double*);

}  // namespace fastlin::cpu::FASTLIN_ISA
