#include "arrays.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>
#include <stdexcept>

#include "core/dtype_names.hpp"

namespace fastlin::test {
namespace {

std::mt19937_64 engine;

// The 16-bit types, by their definition, for finite values.
struct HalfFormat {
  int fraction_bits, bias;

  double decode(std::uint16_t bits) const {
    const int exponent = (bits & 0x7fff) >> fraction_bits;
    const int fraction = bits & ((1 << fraction_bits) - 1);
    if (exponent == 2 * bias + 1) return NAN;
    const double magnitude = std::ldexp(fraction + (exponent ? 1 << fraction_bits : 0),
                                        std::max(exponent, 1) - bias - fraction_bits);
    return bits >> 15 ? -magnitude : magnitude;
  }
  std::uint16_t encode(double value) const {
    const int exponent = std::max(value == 0 ? -bias : std::ilogb(value), 1 - bias);
    const long significand = std::lrint(std::ldexp(std::abs(value), fraction_bits - exponent));
    return (value < 0) << 15 | (((exponent + bias - 1) << fraction_bits) + significand);
  }
};

HalfFormat format_of(DType dtype) {
  return dtype == DType::float16 ? HalfFormat{10, 15} : HalfFormat{7, 127};
}

double tolerance_of(DType dtype) {
  if (dtype == DType::float16) return 1e-3;
  if (dtype == DType::bfloat16) return 8e-3;
  return dtype == DType::float32 ? 2e-5 : 1e-12;
}

template <class Visit>
auto visit_cell(const Matrix& matrix, Index row, Index col, Visit visit) {
  if (matrix.dtype == DType::uint8) return visit(*matrix.at<std::uint8_t>(row, col));
  if (matrix.dtype == DType::int32) return visit(*matrix.at<std::int32_t>(row, col));
  if (matrix.dtype == DType::int64) return visit(*matrix.at<std::int64_t>(row, col));
  if (matrix.dtype == DType::float32) return visit(*matrix.at<float>(row, col));
  if (matrix.dtype == DType::float64) return visit(*matrix.at<double>(row, col));
  return visit(*matrix.at<std::uint16_t>(row, col));
}

}  // namespace

void reseed(std::uint64_t seed) { engine.seed(seed); }
double uniform(double low, double high) { return low + (high - low) * (engine() >> 11) * 0x1p-53; }
Index below(Index bound) { return engine() % bound; }

Index awkward(Index most) {
  const Index size = std::exp(uniform(0, std::log(most + 1.0)));
  return std::clamp<Index>(below(3) ? size : round_up(size, 16) + below(3) - 1, 1, most);
}

Array::Array(DType dtype, Index rows, Index cols, Layout layout)
    : Matrix(packed(nullptr, dtype, rows, cols)) {
  if (layout == Layout::padded) row_stride += 3;
  if (layout == Layout::transposed) row_stride = 1, col_stride = rows;
  if (layout == Layout::stepped) row_stride *= 2, col_stride = 2;
  const Index cells = size() ? (rows - 1) * row_stride + (cols - 1) * col_stride + 1 : 1;
  memory_ = std::make_shared<std::pmr::vector<unsigned char>>(cells * size_of(dtype), 0xff);
  data = memory_->data();
  if (layout == Layout::reversed) data = row_range({rows - 1, rows}).data, row_stride *= -1;
}

double Array::operator()(Index row, Index col) const {
  const double stored = visit_cell(*this, row, col, [](auto cell) -> double { return cell; });
  return size_of(dtype) == 2 ? format_of(dtype).decode(stored) : stored;
}

void Array::set(Index row, Index col, double value) const {
  if (size_of(dtype) == 2) value = format_of(dtype).encode(value);
  visit_cell(*this, row, col, [&](auto& cell) { cell = value; });
}

const Array& Array::fill(const Cells& cells) const {
  for (Index row = 0; row < rows; ++row) {
    for (Index col = 0; col < cols; ++col) set(row, col, cells(row, col));
  }
  return *this;
}

const Array& Array::randomize(double low, double high) const {
  return fill([&](Index, Index) { return uniform(low, high); });
}

bool Array::gaps_are_untouched() const {
  std::vector<unsigned char> bytes(memory_->begin(), memory_->end());
  const Index item = size_of(dtype), origin = static_cast<unsigned char*>(data) - memory_->data();
  for (Index cell = 0; cell < size(); ++cell) {
    const Index at = cell / cols * row_stride + cell % cols * col_stride;
    std::memset(&bytes[origin + at * item], 0xff, item);
  }
  return std::ranges::all_of(bytes, [](unsigned char byte) { return byte == 0xff; });
}

Array table(Index rows, Index cols, const Cells& cells) {
  return Array(DType::float64, rows, cols).fill(cells);
}
Array zeros(Index rows, Index cols) {
  return table(rows, cols, [](Index, Index) { return 0.0; });
}
Array copy(const Array& array) { return table(array.rows, array.cols, array); }

Rows::Rows(Index available, Index count) : first(below(available - count + 1)), count(count) {
  if (coin()) order.resize(first + count);
  for (Index& row : order) row = below(available);
}

Inputs::Inputs(DType real, Index rows, Index cols, bool sparse) {
  if (coin()) {
    shift = Array(real, 1, cols).randomize();
    scale = Array(real, 1, cols).randomize(0.5, 1);
    standardizer = {shift.data, scale.data};
  }
  if (!sparse) {
    const DType other = pick({DType::uint8, DType::int32, DType::int64, any_float()});
    dense = Array(pick({real, DType::uint8, other}), rows, cols, any_layout());
    features.dense = dense.randomize(dense.dtype == DType::uint8 ? 0 : -2, 3);
    if (below(4) == 0) dense.fill([&](Index i, Index j) { return below(5) ? 0 : dense(i, j); });
    return;
  }

  dense = Array(real, rows, cols).fill([](Index, Index) { return 0.0; });
  if (may_be_coded && below(3) == 0) {
    code_a_table(real);
    return;
  }
  const DType index_type = pick({DType::int32, DType::int64});
  offsets = Array(index_type, 1, rows + 1);
  offsets.set(0, 0, 0);
  std::vector<Index> stored, shuffled(cols);
  std::iota(shuffled.begin(), shuffled.end(), 0);
  for (Index row = 0; row < rows; ++row) {
    for (Index i = 0, count = below(min<Index>(cols, 20) + 1); i < count; ++i) {
      std::swap(shuffled[i], shuffled[i + below(cols - i)]);
      stored.push_back(row * cols + shuffled[i]);
      dense.set(row, shuffled[i], uniform(0.1, 2) * pick({-1, 1}));
    }
    offsets.set(0, row + 1, stored.size());
  }
  const Index count = stored.size();
  columns = Array(index_type, count, 1).fill([&](Index i, Index) { return stored[i] % cols; });
  values = Array(real, count, 1).fill([&](Index i, Index) { return dense(0, stored[i]); });
  features.sparse = {values.data, columns.data, offsets.data, index_type, rows, cols, count};
}

// Category c has the shuffled columns c, c + categories and so on, up to the numbers.
void Inputs::code_a_table(DType real) {
  const Index rows = dense.rows, cols = dense.cols, numbers = below(min<Index>(cols, 40));
  const Index levels = cols - numbers, categories = 1 + below(min<Index>(levels, 20));
  std::vector<Index> shuffled(cols);
  std::iota(shuffled.begin(), shuffled.end(), 0);
  std::ranges::shuffle(shuffled, engine);
  values = Array(real, rows, numbers).randomize(-2, 2);
  offsets =
      Array(DType::int32, numbers, 1).fill([&](Index j, Index) { return shuffled[levels + j]; });
  columns = Array(DType::int32, rows, categories).fill([&](Index, Index c) {
    return shuffled[c + categories * below(ceil_div(levels - c, categories))];
  });
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < numbers; ++j) dense.set(i, offsets(j), values(i, j));
    for (Index c = 0; c < categories; ++c) dense.set(i, columns(i, c), 1);
  }
  coded_ = {values, offsets.at<std::int32_t>(), columns};
  features.sparse = {
      .rows = rows, .cols = cols, .nonzeros = rows * (numbers + categories), .coded = &coded_};
}

Array Inputs::standardized(const Rows& rows) const {
  return table(rows.count, dense.cols, [&](Index i, Index j) {
    return standardizer ? (dense(rows[i], j) - shift(0, j)) * scale(0, j) : dense(rows[i], j);
  });
}

void expect_close(const char* what, const Array& actual, const Array& expected, double scale,
                  DType precision) {
  const Index cols = expected.cols;
  for (Index i = 0; i < expected.size(); ++i)
    scale = max(scale, std::abs(expected(i / cols, i % cols)));
  double allowed = scale * max(tolerance_of(actual.dtype), tolerance_of(precision));
  if (actual.dtype == DType::float16) allowed += 0x1p-24;  // its smallest step
  for (Index i = 0; i < expected.size(); ++i) {
    const double got = actual(i / cols, i % cols), wanted = expected(i / cols, i % cols);
    if (std::abs(got - wanted) <= allowed) continue;
    char message[200];
    std::snprintf(message, sizeof message, "%s (%s, %d x %d) has %.15g for %.15g at (%d, %d)", what,
                  name_of(actual.dtype), int(expected.rows), int(cols), got, wanted, int(i / cols),
                  int(i % cols));
    throw std::runtime_error(message);
  }
  expect(actual.gaps_are_untouched(), "nothing is written between the rows");
}

void expect(bool condition, const char* what) {
  if (!condition) throw std::runtime_error(std::string("not true: ") + what);
}

}  // namespace fastlin::test
