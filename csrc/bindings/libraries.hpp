// The array libraries. Most of what differs between them is in fastlin/_interop.py.
#pragma once

#include <pybind11/pybind11.h>

struct DLPackExchangeAPI;

namespace fastlin::bindings {

struct Library {
  pybind11::object adapter;  // a fastlin._interop.Library
  const DLPackExchangeAPI* exchange = nullptr;
  bool is_array = false;  // false for lists, numbers and the like
  bool is_numpy = false, is_torch = false;
  bool is_known = false;  // it tells us its stream, allocates for us, and lets its arrays change

  static const Library& of(pybind11::handle object);
};

}  // namespace fastlin::bindings
