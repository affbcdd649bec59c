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

// `size` values, as float64.
inline std::vector<double> vector_of(py::handle object, Index size, const char* name) {
  const Host values(object, DType::float64, size, 1, name);
  return {values.matrix.at<double>(), values.matrix.at<double>(size)};
}

// An array that takes over the vector's memory.
template <class T>
py::array_t<T> adopt(std::vector<T>&& values) {
  auto* kept = new std::vector<T>(std::move(values));
  const py::capsule owner(kept, [](void* p) { delete static_cast<std::vector<T>*>(p); });
  return py::array_t<T>(std::ssize(*kept), kept->data(), owner);
}

void bind_host_arrays(py::module_& module);
void bind_table(py::module_& module);

}  // namespace fastlin::bindings
