#pragma once

#include "bindings/training.hpp"

namespace fastlin::bindings {

using WithoutGil = py::gil_scoped_release;

// A packed NumPy matrix and its view, which may be used without the GIL.
struct Host {
  py::array array;
  Matrix matrix;

  Host(DType dtype, Index rows, Index cols)
      : array(numpy_type(dtype), {rows, cols}),
        matrix(Matrix::packed(array.data(), dtype, rows, cols)) {}
  Host(py::handle object, DType dtype, Index rows, Index cols, const char* name)
      : array(sized_array(object, dtype, rows * cols, name)),
        matrix(Matrix::packed(array.data(), dtype, rows, cols)) {}

  // The caller's own array, to write to.
  static Host in_place(py::array array, DType dtype, Index rows, Index cols, const char* name) {
    Host host(array, dtype, rows, cols, name);
    if (!host.array.is(array) || !array.writeable()) {
      throw py::type_error(std::string(name) +
                           " must be a packed, writable array of the right type");
    }
    return host;
  }
};

void bind_host_arrays(py::module_& module);

}  // namespace fastlin::bindings
