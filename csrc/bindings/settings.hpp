// Readers of an operation's settings, whose errors name the setting.
#pragma once

#include <pybind11/pybind11.h>

#include <string>

#include "core/portable.hpp"

namespace fastlin::bindings {

namespace py = pybind11;

[[noreturn]] inline void reject_setting(const char* name, const char* wanted, py::handle found) {
  PyErr_Clear();
  throw py::type_error(std::string(name) + " must be " + wanted + ", not " +
                       std::string(py::repr(found)));
}

inline double number(py::handle value, const char* name) {
  const double result = PyFloat_AsDouble(value.ptr());
  if (result == -1 && PyErr_Occurred()) reject_setting(name, "a number", value);
  return result;
}

inline Index integer(py::handle value, const char* name) {
  const Index result = PyLong_AsLongLong(value.ptr());
  if (result == -1 && PyErr_Occurred()) reject_setting(name, "an integer", value);
  return result;
}

inline bool flag(py::handle value) { return py::bool_(py::reinterpret_borrow<py::object>(value)); }

}  // namespace fastlin::bindings
