#include "bindings/libraries.hpp"

#include <dlpack/dlpack.h>

#include <string>
#include <unordered_map>

namespace fastlin::bindings {
namespace {

namespace py = pybind11;

const DLPackExchangeAPI* exchange_api(py::handle type) {
  const py::object capsule = py::getattr(type, "__dlpack_c_exchange_api__", py::none());
  if (!PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api")) return nullptr;
  auto* header = py::cast<py::capsule>(capsule).get_pointer<DLPackExchangeAPIHeader>();
  while (header && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  return reinterpret_cast<const DLPackExchangeAPI*>(header);
}

Library describe(py::handle type) {
  py::object adapter = py::module_::import("fastlin._interop").attr("library_of")(type);
  const auto name = adapter.attr("name").cast<std::string>();
  return {.adapter = adapter,
          .exchange = exchange_api(type),
          .is_array = py::hasattr(type, "__dlpack__"),
          .is_numpy = name == "numpy",
          .is_torch = name == "torch",
          .is_known = name != "other"};
}

}  // namespace

const Library& Library::of(py::handle object) {
  // Guarded by the GIL. Types are kept alive, so that no other can take one's address.
  static auto& libraries = *new std::unordered_map<PyObject*, Library>;
  const py::handle type = py::type::handle_of(object);
  auto found = libraries.find(type.ptr());
  if (found == libraries.end()) {
    Library library = describe(type);
    found = libraries.emplace(type.inc_ref().ptr(), std::move(library)).first;
  }
  return found->second;
}

}  // namespace fastlin::bindings
