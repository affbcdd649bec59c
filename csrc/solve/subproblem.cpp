#include "solve/subproblem.hpp"

#include <algorithm>
#include <cstring>

#include "cpu/host.hpp"
#include "engine/statistics.hpp"

namespace fastlin {
namespace {

Moments measure(Dataset& data, Poll poll) {
  const Index cols = data.features().cols();
  const Buffer memory(cpu::device(), ColumnStatistics::kRows * cols, sizeof(double));
  const Matrix table = Matrix::packed(memory.data(), DType::float64, ColumnStatistics::kRows, cols);
  summarize_columns(data, table, poll);
  return Moments::of(table);
}

}  // namespace

Subproblem::Subproblem(const Objective& whole, const Features& features, Scaling scaling, Poll poll,
                       std::optional<Moments> moments)
    : data_(borrow(whole.data.device()), whole.data.real(), features, true, keep(whole.data)),
      objective_{data_,
                 moments ? std::move(*moments) : measure(data_, poll),
                 {features.cols(), whole.outputs()},
                 whole.settings,
                 std::move(scaling),
                 whole.loss_scale,
                 whole.penalty,
                 whole.ranks} {}

Targets Subproblem::keep(const Dataset& whole) {
  Targets targets = whole.targets();
  const Selection rows = whole.rows();
  for (Matrix* part : {&targets.labels, &targets.values, &targets.weights, &targets.offsets}) {
    if (!*part || !rows.order) continue;
    const Index bytes = part->cols * size_of(part->dtype);
    char* kept = targets_.emplace_back(cpu::device(), rows.count, bytes).data<char>();
    for (Index i = 0; i < rows.count; ++i)
      std::memcpy(kept + i * bytes, static_cast<char*>(part->data) + rows[i] * bytes, bytes);
    *part = Matrix::packed(kept, part->dtype, rows.count, part->cols);
  }
  return targets;
}

void ChangeOfBasis::pose(const Features& features, Scaling scaling, const Search& search) {
  const Objective& smaller =
      smaller_.emplace(whole_, features, std::move(scaling), search.poll).objective();
  method_ = direct_minimizer(smaller, search);
}

Outcome ChangeOfBasis::minimize(Penalty penalty, Parameters& parameters, const Search& search) {
  const Objective& smaller = smaller_->objective();
  const Index width = whole_.outputs(), intercepts = whole_.settings.bias * width;
  const auto weights = [&](const Parameters& all) {
    return Matrix::packed(all.data(), DType::float64, (std::ssize(all) - intercepts) / width,
                          width);
  };
  const auto with_intercepts_of = [&](const Parameters& other, Index inputs) {
    Parameters result(inputs * width);
    std::copy(other.end() - intercepts, other.end(), result.end() - intercepts);
    return result;
  };
  const auto expanded = [&](const Parameters& reduced) {
    Parameters result = with_intercepts_of(reduced, whole_.inputs());
    expand(weights(reduced), weights(result));
    whole_.change_units(result, units_, whole_.scaling);
    return result;
  };

  Parameters reduced(smaller.inputs() * width);
  if (std::ranges::any_of(parameters, [](double value) { return value != 0; })) {
    whole_.change_units(parameters, whole_.scaling, units_);
    reduced = with_intercepts_of(parameters, smaller.inputs());
    project(weights(parameters), weights(reduced));
  }
  const Outcome outcome = method_->minimize(penalty, reduced, search.seen_through(expanded));
  parameters = expanded(reduced);
  return outcome;
}

}  // namespace fastlin
