// A Python function that only passes its arguments on spends as long on its frame and its keyword
// defaults as a tiny operation takes. A Shortcut binds them natively, and leaves to the function
// any call that it cannot bind, so the errors are Python's own.
#include "bindings/shortcut.hpp"

#include <structmember.h>

#include <algorithm>
#include <array>

namespace fastlin::bindings {
namespace {

using Slots = std::array<PyObject*, 12>;

struct Shortcut {
  PyObject base;
  vectorcallfunc entry;
  PyObject *attributes, *weak_references;
  // These live as long as the process, like the functions of any module.
  PyObject *function, *target;
  Slots names, defaults;
  Py_ssize_t count, positional;
};

PyObject* call(PyObject* callable, PyObject* const* args, std::size_t flags, PyObject* keywords) {
  const Shortcut& self = *reinterpret_cast<Shortcut*>(callable);
  const Py_ssize_t given = PyVectorcall_NARGS(flags);
  Slots bound = self.defaults;
  bool binds = given <= self.positional;
  for (Py_ssize_t i = 0; binds && i < given; ++i) bound[i] = args[i];
  for (Py_ssize_t k = 0; binds && keywords && k < PyTuple_GET_SIZE(keywords); ++k) {
    const auto name =
        std::find(self.names.begin() + given, self.names.end(), PyTuple_GET_ITEM(keywords, k));
    binds = name != self.names.end();
    if (binds) bound[name - self.names.begin()] = args[given + k];
  }
  if (binds && std::count(bound.begin(), bound.begin() + self.count, nullptr) == 0) {
    return PyObject_Vectorcall(self.target, bound.data(), self.count, nullptr);
  }
  return PyObject_Vectorcall(self.function, args, flags, keywords);
}

PyTypeObject* make_type() {
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Shortcut, entry), READONLY},
      {"__dictoffset__", T_PYSSIZET, offsetof(Shortcut, attributes), READONLY},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(Shortcut, weak_references), READONLY},
      {}};
  static PyGetSetDef properties[] = {{"__dict__", PyObject_GenericGetDict}, {}};
  // It is pickled by name and shown as its function is, and __get__ makes help() take it for one.
  static PyMethodDef methods[] = {
      {"__reduce__",
       [](PyObject* self, PyObject*) { return PyObject_GetAttrString(self, "__qualname__"); },
       METH_NOARGS},
      {}};
  const reprfunc show = [](PyObject* self) {
    return PyObject_Repr(reinterpret_cast<Shortcut*>(self)->function);
  };
  const descrgetfunc get = [](PyObject* self, PyObject*, PyObject*) { return Py_NewRef(self); };
  PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                         {Py_tp_repr, reinterpret_cast<void*>(show)},
                         {Py_tp_descr_get, reinterpret_cast<void*>(get)},
                         {Py_tp_members, members},
                         {Py_tp_getset, properties},
                         {Py_tp_methods, methods},
                         {}};
  PyType_Spec spec{"fastlin._core.Shortcut", sizeof(Shortcut), 0,
                   Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  PyObject* type = PyType_FromSpec(&spec);
  if (!type) throw py::error_already_set();
  return reinterpret_cast<PyTypeObject*>(type);
}

}  // namespace

py::object shortcut(py::function function, py::function target) {
  static PyTypeObject* const type = make_type();
  const auto made = py::reinterpret_steal<py::object>(PyType_GenericAlloc(type, 0));
  if (!made) throw py::error_already_set();
  Shortcut& self = *reinterpret_cast<Shortcut*>(made.ptr());
  const py::object signature = py::module_::import("inspect").attr("signature")(function);
  for (const py::handle parameter : signature.attr("parameters").attr("values")()) {
    py::object name = parameter.attr("name"), fallback = parameter.attr("default");
    self.names.at(self.count) = name.release().ptr();
    if (!fallback.is(parameter.attr("empty"))) self.defaults[self.count] = fallback.release().ptr();
    self.positional += !parameter.attr("kind").is(parameter.attr("KEYWORD_ONLY"));
    ++self.count;
  }
  made.attr("__signature__") = signature;
  self.entry = call;
  self.function = function.inc_ref().ptr();
  self.target = target.release().ptr();
  return py::module_::import("functools").attr("update_wrapper")(made, function);
}

}  // namespace fastlin::bindings
