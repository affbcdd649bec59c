// What the bindings of data sets, networks and trainers share. fastlin/_core.pyi describes them.
#pragma once

#include <pybind11/numpy.h>

#include <chrono>
#include <optional>
#include <vector>

#include "bindings/arrays.hpp"
#include "engine/network.hpp"

namespace fastlin::bindings {

inline DType real_type(bool float64) { return float64 ? DType::float64 : DType::float32; }

py::dtype numpy_type(DType dtype);

// `object` as a packed, aligned NumPy array of that type; a copy only if it is not one.
py::array packed_array(py::handle object, DType dtype);
// The same, and an error unless it holds `size` values.
py::array sized_array(py::handle object, DType dtype, Index size, const char* name);

// A buffer's contents. Without `copy`, one on the host is shared rather than copied.
py::array read_buffer(Device&, std::shared_ptr<const Buffer>, DType, py::array::ShapeContainer,
                      bool copy);

// A Dataset, and the Python arrays that it reads.
class BoundDataset {
 public:
  BoundDataset(py::handle x, DType real, int device, py::handle labels = py::none(),
               py::handle values = py::none(), py::handle weights = py::none(),
               py::handle subset = py::none(), py::handle offsets = py::none());

  Dataset& get() { return *dataset_; }
  int ordinal() const { return ordinal_; }
  // Null for sparse rows.
  const Array* dense() const { return dense_ ? &*dense_ : nullptr; }

 private:
  Matrix keep(py::handle object, DType dtype);
  SparseMatrix keep_sparse(const py::tuple& parts, DType real);
  SparseMatrix keep_coded(const py::tuple& parts, DType real);

  int ordinal_;
  std::optional<Array> dense_;
  std::vector<py::object> kept_;
  CodedRows coded_;
  std::optional<Dataset> dataset_;
};

struct BoundNetwork {
  Network network;
  int ordinal;

  // Throws unless `data` is on the same device.
  void check_device(const BoundDataset& data) const;
};

// A Poll, for use without the GIL, that raises KeyboardInterrupt. It takes the GIL seldom, since
// a busy Python thread holds it for milliseconds.
class SignalPoll {
 public:
  void operator()() const {
    if (Clock::now() < next_) return;
    const py::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    next_ = Clock::now() + kInterval;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kInterval{80};
  mutable Clock::time_point next_ = Clock::now() + kInterval;
};

// The value that `names` pairs with `name`.
template <class Enum>
Enum parse(std::string_view name, std::initializer_list<std::pair<std::string_view, Enum>> names) {
  for (const auto& [known, value] : names) {
    if (known == name) return value;
  }
  throw py::value_error("unknown name '" + std::string(name) + "'");
}

LossKind loss_named(std::string_view name);

void bind_losses(py::module_& module);
void bind_dataset(py::module_& module);
void bind_network(py::module_& module);
void bind_trainer(py::module_& module);
void bind_statistics(py::module_& module);
void bind_design(py::module_& module);
void bind_objective(py::module_& module);

}  // namespace fastlin::bindings
