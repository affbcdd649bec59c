// An argument of type Ranks takes None, or an object with `rank`, `size` and an in-place `sum`.
#pragma once

#include "bindings/training.hpp"
#include "core/ranks.hpp"

template <>
struct pybind11::detail::type_caster<fastlin::Ranks> {
  PYBIND11_TYPE_CASTER(fastlin::Ranks, const_name("Ranks"));

  bool load(handle ranks, bool) {
    if (ranks.is_none()) return true;
    // Shared, so that the value can be copied without the GIL.
    const auto sum = std::make_shared<object>(ranks.attr("sum"));
    const auto all_reduce = [sum](const fastlin::Matrix& values) {
      const gil_scoped_acquire gil;
      // With a base, the array is a view of the values rather than a copy.
      (*sum)(array(fastlin::bindings::numpy_type(values.dtype), {values.size()}, {}, values.data,
                   none()));
    };
    value = {ranks.attr("rank").cast<int>(), ranks.attr("size").cast<int>(), all_reduce};
    return true;
  }
};
