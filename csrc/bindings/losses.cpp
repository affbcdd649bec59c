// What Python reads of csrc/core/losses.hpp.
#include <pybind11/stl.h>

#include "bindings/host_arrays.hpp"
#include "cpu/host.hpp"

namespace fastlin::bindings {
namespace {

LossTraits traits_of(int kind) { return Criterion{LossKind(kind)}.traits(); }

py::dict loss_traits(std::string_view name, double parameter) {
  using namespace py::literals;
  const LossTraits traits = Criterion{loss_named(name), parameter}.traits();
  const auto word = [](auto value, std::initializer_list<const char*> words) {
    return words.begin()[int(value)];
  };
  return py::dict(
      "name"_a = traits.name, "parameter"_a = parameter,
      "link"_a = word(traits.link, {"identity", "log", "logit", "softmax"}),
      "target_scale"_a = word(traits.target_scale, {"none", "moments", "robust", "mean"}),
      "target_range"_a = word(traits.target_range, {"any", "non_negative", "positive"}),
      "dispersion"_a = word(traits.dispersion, {"none", "fixed", "estimated"}),
      "degree"_a = traits.degree, "quantile"_a = traits.quantile, "curvature"_a = traits.curvature,
      "quadratic"_a = traits.quadratic, "kinked"_a = traits.kinked,
      "bounded_slope"_a = traits.bounded_slope, "scored_by_deviance"_a = traits.scored_by_deviance);
}

py::array loss_points(std::string_view name, double parameter, const py::array& outputs,
                      py::handle targets) {
  const Criterion criterion{loss_named(name), parameter};
  const Index count = outputs.size();
  const Host z(outputs, DType::float64, count, 1, "outputs");
  const Host y(targets, DType::float64, count, 1, "targets");
  const Host result(DType::float64, 3, count);
  {
    const WithoutGil released;
    double* const first = result.matrix.at<double>();
    cpu::device().loss_points(cpu::LossPoints<double>{criterion,
                                                      count,
                                                      z.matrix.at<double>(),
                                                      y.matrix.at<double>(),
                                                      {first, first + count, first + 2 * count}});
  }
  return result.array;
}

}  // namespace

LossKind loss_named(std::string_view name) {
  for (int kind = 0; kind < kLossCount; ++kind) {
    if (traits_of(kind).name == name) return LossKind(kind);
  }
  throw py::value_error("unknown loss '" + std::string(name) + "'");
}

void bind_losses(py::module_& module) {
  py::dict parameters;
  for (int kind = 0; kind < kLossCount; ++kind)
    parameters[traits_of(kind).name] = traits_of(kind).parameter;
  module.attr("LOSSES") = parameters;
  module.def("loss_traits", loss_traits);
  module.def("loss_points", loss_points);
}

}  // namespace fastlin::bindings
