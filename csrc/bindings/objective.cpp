#include <pybind11/stl.h>

#include <numeric>

#include "bindings/host_arrays.hpp"
#include "bindings/ranks.hpp"
#include "solve/minimizer.hpp"
#include "solve/pulls.hpp"
#include "solve/spectrum.hpp"

namespace fastlin::bindings {
namespace {

Objective make_objective(const BoundNetwork& bound, BoundDataset& data, py::handle statistics,
                         double loss_scale, double l1, double l2, const Ranks& ranks) {
  bound.check_device(data);
  const Model& model = bound.network.model();
  data.get().check(model, false);
  const Host table(statistics, DType::float64, ColumnStatistics::kRows, model.inputs(),
                   "statistics");
  return Objective::of(bound.network, data.get(), Moments::of(table.matrix), loss_scale, {l1, l2},
                       ranks);
}

// Records each iteration's loss. It takes the GIL only for someone who watches every iteration, or
// to report progress ten times a second.
class Recorder {
 public:
  Recorder(std::vector<double> term_weights, py::handle watch, py::handle progress)
      : term_weights_(std::move(term_weights)), watch_(watch), progress_(progress) {}

  bool operator()(const Iterate& iterate) {
    const double loss = weigh(iterate.loss_sums);
    losses.push_back(loss);
    if (!progress_.is_none() && Clock::now() >= next_report_) {
      const py::gil_scoped_acquire gil;
      progress_(losses.size(), loss);
      next_report_ = Clock::now() + std::chrono::milliseconds(100);
    }
    if (watch_.is_none()) return false;
    Parameters parameters = iterate.parameters();
    const py::gil_scoped_acquire gil;
    return bool(py::bool_(watch_(loss, adopt(std::move(parameters)))));
  }

  double weigh(const std::vector<double>& sums) const {
    return std::inner_product(sums.begin(), sums.end(), term_weights_.begin(), 0.0);
  }

  std::vector<double> losses;

 private:
  using Clock = std::chrono::steady_clock;

  std::vector<double> term_weights_;
  py::handle watch_, progress_;
  Clock::time_point next_report_;
};

std::vector<double> read_term_weights(const Objective& objective, py::handle given) {
  const Index terms = objective.model().terms();
  if (!given.is_none() && py::len(given) != 1) return vector_of(given, terms, "term_weights");
  return std::vector<double>(terms, given.is_none() ? 1 : vector_of(given, 1, "term_weights")[0]);
}

py::tuple minimize_objective(const Objective& objective, py::handle start, Index max_iter,
                             double tol, py::handle term_weights, py::handle watch,
                             py::handle progress) {
  const Index size = objective.model().parameter_count();
  Parameters parameters = start.is_none() ? Parameters(size) : vector_of(start, size, "start");
  Recorder recorder(read_term_weights(objective, term_weights), watch, progress);
  Outcome outcome;
  {
    const WithoutGil released;
    const SignalPoll poll;
    outcome = minimize(objective, parameters, {tol, max_iter, poll, std::ref(recorder)});
  }
  return py::make_tuple(adopt(std::move(parameters)), recorder.weigh(outcome.loss_sums),
                        adopt(std::move(recorder.losses)), outcome.converged);
}

py::tuple intercepts_alone(const Objective& objective) {
  std::pair<Parameters, double> found;
  {
    const WithoutGil released;
    found = fit_intercepts(objective, SignalPoll{});
  }
  return py::make_tuple(adopt(std::move(found.first)), found.second);
}

// A method that is kept from one call to the next.
class Path {
 public:
  Path(const Objective& objective, Index fits, Index max_iter, double tol)
      : objective_(objective), search_{tol, max_iter, poll_, {}, fits} {
    objective.data.check(objective.model(), true);
  }

  py::tuple follow(py::handle start, const std::vector<std::pair<double, double>>& pairs,
                   py::handle term_weights, std::optional<double> tol) {
    Search search = search_;
    search.tol = tol.value_or(search.tol);
    const Index size = objective_.model().parameter_count(), count = std::ssize(pairs);
    Parameters first = vector_of(start, size, "start");
    const Recorder recorder(read_term_weights(objective_, term_weights), {}, {});
    const Host parameters(DType::float64, count, size);
    std::vector<std::tuple<double, Index, bool>> outcomes;
    {
      const WithoutGil released;
      std::vector<Penalty> penalties;
      for (const auto& [l1, l2] : pairs) penalties.push_back({l1, l2});
      if (!minimizer_) minimizer_ = choose_minimizer(objective_, search_);
      for (const auto& [found, outcome] : minimizer_->follow(penalties, std::move(first), search)) {
        std::ranges::copy(found, parameters.matrix.at<double>(std::ssize(outcomes)));
        outcomes.emplace_back(recorder.weigh(outcome.loss_sums), outcome.iterations,
                              outcome.converged);
      }
    }
    return py::make_tuple(parameters.array, outcomes);
  }

 private:
  const Objective& objective_;
  SignalPoll poll_;
  Search search_;
  std::unique_ptr<Minimizer> minimizer_;
};

std::pair<double, double> spectrum(const Objective& objective, py::handle columns) {
  std::optional<Host> places;
  if (!columns.is_none()) places.emplace(columns, DType::int64, objective.features(), 1, "columns");
  const WithoutGil released;
  const Spectrum found = estimate_spectrum(
      objective,
      places ? std::span(places->matrix.at<Index>(), places->matrix.rows) : std::span<Index>(),
      SignalPoll{});
  return {found.top_eigenvalue, found.max_squared_norm};
}

}  // namespace

void bind_objective(py::module_& module) {
  using namespace py::literals;
  py::class_<Objective>(module, "Objective")
      .def(py::init(&make_objective), py::keep_alive<1, 3>(), "network"_a, "data"_a, "statistics"_a,
           py::kw_only(), "loss_scale"_a = 1.0, "l1"_a = 0.0, "l2"_a = 0.0, "ranks"_a = py::none())
      .def("minimize", minimize_objective, "start"_a = py::none(), py::kw_only(), "max_iter"_a,
           "tol"_a, "term_weights"_a = py::none(), "watch"_a = py::none(),
           "progress"_a = py::none())
      .def("fit_intercepts", intercepts_alone)
      .def("spectrum", spectrum, "columns"_a = py::none());
  py::class_<Path>(module, "Path")
      .def(py::init<const Objective&, Index, Index, double>(), py::keep_alive<1, 2>(),
           "objective"_a, py::kw_only(), "fits"_a, "max_iter"_a, "tol"_a)
      .def("follow", &Path::follow, "start"_a, "penalties"_a, "term_weights"_a = py::none(),
           "tol"_a = py::none());
}

}  // namespace fastlin::bindings
