// Passes over a whole array that NumPy would make on one thread, or by way of a copy.
#include "bindings/host_arrays.hpp"

#include "cpu/host.hpp"
#include "cpu/scratch.hpp"
#include "cpu/threads.hpp"
#include "engine/units.hpp"

namespace fastlin::bindings {
namespace {

bool all_finite(const py::array& values) {
  const DType real = real_type(values.itemsize() >= 8);
  // The order does not matter, and a column-major array is its transpose's memory.
  const py::array array = packed_array(
      values.flags() & py::array::f_style ? values.attr("T") : py::object(values), real);
  std::int32_t non_finite = 0;
  const Matrix flat = Matrix::packed(array.data(), real, array.size());
  // The other threads may be asleep, and only a large array is worth waking them.
  cpu::keep_team(flat.rows / 32.0, [&] { cpu::device().decide({flat, nullptr, &non_finite}); });
  return !non_finite;
}

py::array packed(py::handle values) {
  const Array given = Array::read(values, "X");
  const Matrix from = given.matrix();
  const Host result(from.dtype, from.rows, from.cols);
  {
    const WithoutGil released;
    cpu::device().convert({from, result.matrix});
  }
  return result.array;
}

// Computes in float64, the standardizer's type, and rounds to the type of the packed `to`.
void standardize(const Matrix& from, const Standardizer& standardizer, const Matrix& to) {
  const Index height = max<Index>(ceil_div(1 << 13, from.cols + 1), 16);
  cpu::parallel_for(from.rows, height, double(from.size()), [&](Range mine) {
    cpu::Scratch scratch;
    double* tile = scratch.take<double>(height * from.cols);
    for (Index first = mine.begin; first < mine.end; first += height) {
      const Range rows{first, min(first + height, mine.end)};
      const Matrix wide = Matrix::packed(tile, DType::float64, rows.size(), from.cols);
      cpu::device().gather({from, Selection::all(from.rows).part(rows), standardizer, wide});
      cpu::device().convert({wide, to.row_range(rows)});
    }
  });
}

py::array standardized(py::handle values, py::handle shift, py::handle scale, bool float64) {
  const Array given = Array::read(values, "y");
  if (!given.place().is_host()) throw py::value_error("y must be on the host");
  const Matrix from = given.matrix();
  const Host shifts(shift, DType::float64, from.cols, 1, "shift");
  const Host scales(scale, DType::float64, from.cols, 1, "scale");
  const Host result(real_type(float64), from.rows, from.cols);
  {
    const WithoutGil released;
    standardize(from, {shifts.matrix.data, scales.matrix.data}, result.matrix);
  }
  return result.array;
}

void change_layer_units(py::array layer, Index features, py::handle from, py::handle to) {
  const Host values = Host::in_place(layer, real_type(layer.itemsize() == 8), layer.shape(0),
                                     layer.shape(1), "the layer");
  if (features > values.matrix.rows) throw py::value_error("the layer has too few rows");
  std::vector<py::array> kept;
  const auto view = [&](py::handle pair) -> Standardizer {
    if (pair.is_none()) return {};
    const auto part = [&](int index) {
      return kept
          .emplace_back(sized_array(pair[py::int_(index)], DType::float64, features, "a scaling"))
          .data();
    };
    return {part(0), part(1)};
  };
  change_units(values.matrix, features, view(from), view(to));
}

}  // namespace

void bind_host_arrays(py::module_& module) {
  using namespace py::literals;
  module.def("all_finite", all_finite);
  module.def("change_units", change_layer_units);
  module.def("packed", packed);
  module.def("standardized", standardized, "values"_a, "shift"_a, "scale"_a, py::kw_only(),
             "float64"_a);
}

}  // namespace fastlin::bindings
