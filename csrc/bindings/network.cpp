#include <pybind11/stl.h>

#include "bindings/training.hpp"

namespace fastlin::bindings {
namespace {

BoundNetwork make_network(std::vector<Index> widths, bool float64, int device,
                          std::string_view loss, double loss_parameter, Index members, bool bias,
                          std::string_view activation, double dropout, bool tf32, bool bf16,
                          py::handle shift, py::handle scale) {
  if (!(dropout >= 0 && dropout < 1)) throw py::value_error("dropout must be in [0, 1)");
  Model model{.real = real_type(float64),
              .bias = bias,
              .activation = parse<Activation>(activation, {{"identity", Activation::identity},
                                                           {"relu", Activation::relu},
                                                           {"tanh", Activation::tanh},
                                                           {"sigmoid", Activation::sigmoid}}),
              .dropout = dropout,
              .criterion = {loss_named(loss), loss_parameter, members},
              .precision = bf16   ? Precision::bf16
                           : tf32 ? Precision::tf32
                                  : Precision::full};
  std::optional<py::array> shifts, scales;
  if (!shift.is_none() || !scale.is_none()) {
    shifts = sized_array(shift, model.real, widths.at(0), "shift");
    scales = sized_array(scale, model.real, widths.at(0), "scale");
    model.standardizer = {shifts->data(), scales->data()};
  }
  return {Network(open_device({device}), std::move(widths), model), device};
}

py::array evaluate(const BoundNetwork& self, BoundDataset& data, py::handle gradient,
                   double scale) {
  self.check_device(data);
  double* place = nullptr;
  if (!gradient.is_none()) {
    py::array array =
        sized_array(gradient, DType::float64, self.network.model().parameter_count(), "gradient");
    if (!array.is(gradient)) throw py::type_error("gradient must be a packed float64 array");
    place = static_cast<double*>(array.mutable_data());
  }
  std::vector<double> sums;
  {
    const py::gil_scoped_release released;
    sums = self.network.evaluate(data.get(), place, scale, SignalPoll{});
  }
  return py::array_t<double>(std::ssize(sums), sums.data());
}

py::tuple predict(const BoundNetwork& self, py::handle x, std::string_view readout_name,
                  py::handle offsets) {
  const Readout readout = parse<Readout>(readout_name, {{"classes", Readout::classes},
                                                        {"outputs", Readout::outputs},
                                                        {"sigmoid", Readout::sigmoid},
                                                        {"softmax", Readout::softmax},
                                                        {"log_softmax", Readout::log_softmax}});
  const Model& model = self.network.model();
  std::optional<BoundDataset> temporary;
  BoundDataset& data = py::isinstance<BoundDataset>(x)
                           ? x.cast<BoundDataset&>()
                           : temporary.emplace(x, model.real, self.ordinal, py::none(), py::none(),
                                               py::none(), py::none(), offsets);
  self.check_device(data);

  const Index sizes[] = {data.get().rows().count, model.outputs()};
  const Shape shape(sizes, readout == Readout::classes ? 1 : 2);
  const DType dtype = readout == Readout::classes ? DType::int64 : model.real;
  const Array result = temporary && data.dense()
                           ? data.dense()->empty(dtype, shape)
                           : Array::write(py::array(numpy_type(dtype), shape), "result");
  bool finite;
  {
    // Giving up the GIL for a few microseconds can cost milliseconds to get it back.
    std::optional<py::gil_scoped_release> released;
    if (double(sizes[0]) * double(model.parameter_count()) > 1e5) released.emplace();
    finite = self.network.predict(data.get(), readout, result.data(), result.place().is_host(),
                                  SignalPoll{});
  }
  return py::make_tuple(result.result(), finite);
}

}  // namespace

void BoundNetwork::check_device(const BoundDataset& data) const {
  if (data.ordinal() != ordinal)
    throw py::value_error("the network and the data are on different devices");
}

void bind_network(py::module_& module) {
  using namespace py::literals;
  py::class_<BoundNetwork>(module, "Network")
      .def(py::init(&make_network), "widths"_a, py::kw_only(), "float64"_a, "device"_a = -1,
           "loss"_a = "softmax", "loss_parameter"_a = 1.0, "members"_a = 1, "bias"_a = true,
           "activation"_a = "relu", "dropout"_a = 0.0, "tf32"_a = false, "bf16"_a = false,
           "shift"_a = py::none(), "scale"_a = py::none())
      .def_property_readonly(
          "size", [](const BoundNetwork& self) { return self.network.model().parameter_count(); })
      .def(
          "read",
          [](const BoundNetwork& self, bool copy) {
            const Network& network = self.network;
            return read_buffer(network.device(), network.parameters(), network.model().real,
                               {network.model().parameter_count()}, copy);
          },
          py::kw_only(), "copy"_a = true)
      .def("write",
           [](BoundNetwork& self, py::handle parameters) {
             const Model& model = self.network.model();
             self.network.write(
                 sized_array(parameters, model.real, model.parameter_count(), "parameters").data());
           })
      .def("evaluate", &evaluate, "data"_a, "gradient"_a = py::none(), "scale"_a = 1.0)
      .def("predict", &predict, "X"_a, "readout"_a, "offsets"_a = py::none());
}

}  // namespace fastlin::bindings
