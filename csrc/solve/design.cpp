// The one place where the solvers' code asks what kind the rows are.
#include "solve/design.hpp"

#include <algorithm>

#include "cpu/host.hpp"
#include "solve/cholesky.hpp"

namespace fastlin {

std::unique_ptr<Design> Design::of(Dataset& data, const Settings& settings) {
  return data.features().sparse ? sparse(data, settings) : dense(data, settings);
}

RowPrices Design::prices(const Dataset& data, Index width) {
  const Features& x = data.features();
  if (!x.sparse) {
    // A value streams from memory for the price of 6, and then meets each output twice. The Gram
    // matrix takes a little over half of a product, after the row has been copied and weighted.
    const double values = x.cols();
    return {values, values * (6 + 2 * width), values * (0.6 * values + 60)};
  }
  // An entry is two scattered visits to its weights, of 2.5 cycles and more for each output. Each
  // pair of entries, the intercept's included, is a scattered addition of 2 cycles.
  const double values = double(x.sparse.nonzeros) / max<Index>(x.rows(), 1);
  return {values, values * (80 + 8 * width), 16 * (values + 8) * (values + 8)};
}

void row_gram(const Matrix& z, const Matrix& result, Poll poll) {
  // Strips that start at the diagonal leave out most of the lower triangle.
  const double affordable = cpu::device().work_between_polls() / (2.0 * z.size() + 1);
  const Index height = std::clamp<Index>(round_up(Index(affordable), 24), 24, 192);
  for (Index first = 0; first < z.rows; first += height) {
    const Range strip{first, min(first + height, z.rows)}, rest{first, z.rows};
    cpu::device().matmul({z.row_range(strip), z.row_range(rest).transposed(),
                          result.row_range(strip).col_range(rest)});
    poll();
  }
  mirror(result);
}

}  // namespace fastlin
