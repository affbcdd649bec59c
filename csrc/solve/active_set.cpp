#include "solve/active_set.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/threads.hpp"
#include "solve/cholesky.hpp"
#include "solve/vectors.hpp"

namespace fastlin {

ActiveSet::ActiveSet(const Matrix& hessian)
    : hessian_(hessian),
      factor_(DType::float64, hessian.rows, odd_lines(hessian.rows, DType::float64)) {}

void ActiveSet::minimize(std::span<const double> l1, std::vector<double>& x,
                         std::vector<double>& gradient, Poll poll) {
  const Index size = std::ssize(x);
  const std::vector<double> start = x, start_gradient = gradient;
  // Each active weight's sign, or 0 if it has no penalty.
  std::vector<double> signs(size), step(size), moved(size);
  std::vector<char> is_active(size);
  const auto belongs = [&](Index i) { return x[i] != 0 || l1[i] == 0; };
  for (Index at = count() - 1; at >= 0; --at)
    belongs(active_[at]) ? void(is_active[active_[at]] = true) : remove(at);
  std::vector<Index> joining, resting;
  for (Index i = 0; i < size; ++i) {
    if (l1[i] > 0) signs[i] = std::copysign(1, x[i]);
    if (belongs(i) && !is_active[i]) joining.push_back(i);
  }

  // Each round lowers the objective, so only rounding could use them all up.
  for (Index round = 0; round < 100 + size; ++round) {
    add(joining, poll);
    for (const Index i : joining) is_active[i] = true;
    for (double length = 0; length < 1 && count() > 0;) {
      for (Index at = 0; const Index i : active_) step[at++] = -(gradient[i] + l1[i] * signs[i]);
      cholesky_solve(factor(), Matrix::packed(step.data(), DType::float64, 1, count()));
      const auto room = [&](Index at) {
        const Index i = active_[at];
        return step[at] * signs[i] < 0 ? -x[i] / step[at] : 2.0;
      };
      length = 1;
      for (Index at = 0; at < count(); ++at) length = min(length, room(at));
      for (Index at = count() - 1; at >= 0; --at) {
        const Index i = active_[at];
        const bool stops = room(at) <= length;
        gradient[i] -= length * (gradient[i] + l1[i] * signs[i]);
        x[i] = stops ? 0 : x[i] + length * step[at];
        if (stops) remove(at), is_active[i] = false;
      }
      poll();
    }

    resting.clear(), joining.clear();
    for (Index i = 0; i < size; ++i) {
      moved[i] = x[i] - start[i];
      if (!is_active[i]) resting.push_back(i);
    }
    cpu::parallel_for(std::ssize(resting), 8, 0.5 * size * std::ssize(resting), [&](Range mine) {
      for (const Index i : std::span(resting).subspan(mine.begin, mine.size()))
        gradient[i] = start_gradient[i] + dot(hessian_.at<double>(i), moved.data(), size);
    });
    const auto excess = [&](Index i) { return std::abs(gradient[i]) - l1[i] * (1 + 1e-9); };
    std::ranges::copy_if(resting, std::back_inserter(joining),
                         [&](Index i) { return excess(i) > 0; });
    if (joining.empty()) return;
    // Correlated weights are pulled together, and most of them would leave again one by one.
    std::ranges::stable_sort(joining, std::greater{}, [&](Index i) {
      return excess(i) * excess(i) / *hessian_.at<double>(i, i);
    });
    joining.resize(min(std::ssize(joining), 8 + count() / 4));
    for (const Index i : joining) signs[i] = -std::copysign(1, gradient[i]);
  }
}

// The factor gains the columns B = U⁻ᵀ·H[active, joining], and below them the factor of
// H[joining, joining] - BᵀB.
void ActiveSet::add(std::span<const Index> joining, Poll poll) {
  if (joining.empty()) return;
  const Range old{0, count()}, added{count(), count() + std::ssize(joining)};
  const Matrix corner = factor_.row_range(added).col_range(added);
  const HostMatrix border(DType::float64, added.size(), old.size());
  for (Index r = 0; r < added.size(); ++r) {
    const double* row = hessian_.at<double>(joining[r]);
    for (Index c = 0; c < old.size(); ++c) *border.at<double>(r, c) = row[active_[c]];
    for (Index c = 0; c < added.size(); ++c) *corner.at<double>(r, c) = row[joining[c]];
  }
  if (old.size() > 0) {
    const Matrix above = factor_.row_range(old).col_range(added);
    forward_solve(factor(), border);
    cpu::device().convert({border.transposed(), above});
    subtract_product(border, above, corner);
  }
  cholesky(corner, poll);
  active_.insert(active_.end(), joining.begin(), joining.end());
}

// Without its column the factor has one entry below the diagonal in each later row. Givens
// rotations clear those.
void ActiveSet::remove(Index position) {
  const Index n = count();
  for (Index r = 0; r < position; ++r) {
    double* row = factor_.at<double>(r);
    std::copy(row + position + 1, row + n, row + position);
  }
  // What is left of the removed row is carried down.
  std::vector<double> carried(factor_.at<double>(position), factor_.at<double>(position, n));
  for (Index r = position + 1; r < n; ++r) {
    const double* __restrict row = factor_.at<double>(r);
    double* __restrict above = factor_.at<double>(r - 1);
    const double length = std::sqrt(carried[r] * carried[r] + row[r] * row[r]);
    const double cosine = carried[r] / length, sine = row[r] / length;
    for (Index c = r; c < n; ++c) {
      above[c - 1] = cosine * carried[c] + sine * row[c];
      carried[c] = cosine * row[c] - sine * carried[c];
    }
  }
  active_.erase(active_.begin() + position);
}

}  // namespace fastlin
