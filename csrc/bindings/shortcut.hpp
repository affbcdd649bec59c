#pragma once

#include <pybind11/pybind11.h>

namespace fastlin::bindings {

namespace py = pybind11;

// A quicker stand-in for `function`, whose body must pass its parameters to `target` in order.
py::object shortcut(py::function function, py::function target);

}  // namespace fastlin::bindings
