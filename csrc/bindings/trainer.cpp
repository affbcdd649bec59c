#include "engine/trainer.hpp"

#include <pybind11/stl.h>

#include "bindings/ranks.hpp"
#include "bindings/training.hpp"
#include "cpu/threads.hpp"
#include "engine/ensemble.hpp"

namespace fastlin::bindings {
namespace {

std::unique_ptr<Trainer> make_trainer(
    BoundNetwork& network, BoundDataset& data, std::string_view method, Index batch_size,
    const std::vector<std::array<double, 4>>& tuning, bool nesterov, std::array<double, 2> betas,
    double eps, double weight_decay, double loss_scale, std::vector<double> term_weights,
    std::string_view schedule, double schedule_steps, bool shuffle, Index shuffle_block,
    std::uint64_t seed, Index epoch, Index step, std::vector<Index> shard_rows, const Ranks& ranks,
    std::shared_ptr<Basis> basis) {
  network.check_device(data);
  TrainerSettings settings{
      .rule = {.method = parse<Method>(method, {{"sgd", Method::sgd}, {"adam", Method::adam}}),
               .nesterov = nesterov,
               .beta1 = betas[0],
               .beta2 = betas[1],
               .eps = eps,
               .weight_decay = weight_decay},
      .batch_size = batch_size,
      .schedule = parse<Schedule>(schedule, {{"constant", Schedule::constant},
                                             {"cosine", Schedule::cosine},
                                             {"linear", Schedule::linear},
                                             {"inverse_sqrt", Schedule::inverse_sqrt}}),
      .schedule_steps = schedule_steps,
      .loss_scale = loss_scale,
      .term_weights = std::move(term_weights),
      .shuffle = shuffle,
      .shuffle_block = shuffle_block,
      .randomness = {seed, ranks.rank},
      .shard_rows = std::move(shard_rows),
      .ranks = ranks,
      .basis = std::move(basis)};
  for (const auto& [lr, momentum, l2, l1] : tuning)
    settings.tuning.push_back({lr, momentum, l2, l1});
  return std::make_unique<Trainer>(network.network, data.get(), std::move(settings), epoch, step);
}

py::array run(Trainer& self, Index epochs) {
  const Index steps = self.steps_per_epoch(), members = self.model().criterion.members;
  py::array_t<double> losses({epochs, steps, members});
  double* const first = losses.mutable_data();
  {
    const py::gil_scoped_release released;
    const SignalPoll poll;
    for (Index epoch = 0; epoch < epochs; ++epoch)
      self.run_epoch(first + epoch * steps * members, poll);
  }
  return losses;
}

std::vector<py::array_t<double>> run_each(const std::vector<Trainer*>& trainers, bool in_turn) {
  std::vector<py::array_t<double>> losses;
  std::vector<double*> places;
  for (const Trainer* trainer : trainers) {
    const py::array::ShapeContainer shape{trainer->steps_per_epoch(),
                                          trainer->model().criterion.members};
    places.push_back(losses.emplace_back(shape).mutable_data());
  }
  {
    const py::gil_scoped_release released;
    run_epoch_of_each(trainers, places, in_turn ? 1 : cpu::available_threads(), SignalPoll{});
  }
  return losses;
}

std::shared_ptr<Basis> make_basis(BoundNetwork& network, const py::tuple& b,
                                  const py::tuple& transposed, py::handle coefficients) {
  const Model& model = network.network.model();
  BoundDataset by_rows(b, model.real, -1), by_columns(transposed, model.real, -1);
  const SparseMatrix& matrix = by_rows.get().features().sparse;
  const py::array first =
      sized_array(coefficients, model.real, matrix.cols * model.widths[1], "coefficients");
  return std::make_shared<Basis>(network.network, matrix, by_columns.get().features().sparse,
                                 first.data());
}

}  // namespace

void bind_trainer(py::module_& module) {
  using namespace py::literals;
  py::class_<Basis, std::shared_ptr<Basis>>(module, "Basis")
      .def(py::init(&make_basis), py::keep_alive<1, 2>(), "network"_a, "matrix"_a, "transposed"_a,
           "coefficients"_a);
  module.def("run_each", &run_each, "trainers"_a, py::kw_only(), "in_turn"_a);

  py::class_<Trainer>(module, "Trainer")
      .def(py::init(&make_trainer), py::keep_alive<1, 2>(), py::keep_alive<1, 3>(), "network"_a,
           "data"_a, py::kw_only(), "method"_a, "batch_size"_a, "tuning"_a, "nesterov"_a = false,
           "betas"_a = py::make_tuple(0.9, 0.999), "eps"_a = 1e-8, "weight_decay"_a = 0.0,
           "loss_scale"_a = 1.0, "term_weights"_a = py::tuple(), "schedule"_a = "constant",
           "schedule_steps"_a = 1.0, "shuffle"_a = true, "shuffle_block"_a = 0, "seed"_a = 0,
           "epoch"_a = 0, "step"_a = 0, "shard_rows"_a = py::tuple(), "ranks"_a = py::none(),
           "basis"_a = py::none())
      .def_property_readonly("epoch", &Trainer::epoch)
      .def_property_readonly("step", &Trainer::step)
      .def_property_readonly("state_arrays", &Trainer::state_arrays)
      .def("run", &run, "epochs"_a = 1)
      .def(
          "read_state",
          [](const Trainer& self, bool copy) {
            return read_buffer(self.device(), self.state(), self.model().real,
                               {self.state_arrays(), self.model().parameter_count()}, copy);
          },
          py::kw_only(), "copy"_a = true)
      .def("write_state", [](Trainer& self, py::handle state) {
        const Model& model = self.model();
        self.write_state(
            sized_array(state, model.real, self.state_arrays() * model.parameter_count(), "state")
                .data());
      });

  module.def(
      "first_parameters",
      [](const std::vector<Index>& widths, bool bias, std::uint64_t seed) {
        const Model model{.widths = widths.data(), .layers = std::ssize(widths) - 1, .bias = bias};
        py::array_t<float> parameters(model.parameter_count());
        for (Index layer = 0; layer < model.layers; ++layer) {
          const Matrix block = model.block(parameters.mutable_data(), layer);
          Randomness{seed}.initialize({block.at<float>(), std::size_t(block.size())}, layer,
                                      widths[layer]);
        }
        return parameters;
      },
      "widths"_a, py::kw_only(), "bias"_a, "seed"_a);

  module.def(
      "shuffled_rows",
      [](Index rows, std::uint64_t seed, Index epoch, Index rank, Index block) {
        py::array_t<Index> order(rows);
        Randomness{seed, rank}.shuffle({order.mutable_data(), std::size_t(rows)}, epoch, block);
        return order;
      },
      "rows"_a, py::kw_only(), "seed"_a, "epoch"_a, "rank"_a = 0, "block"_a = 0);
}

}  // namespace fastlin::bindings
