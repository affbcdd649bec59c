#include "bindings/call.hpp"

#include <algorithm>

#include "bindings/libraries.hpp"
#include "cpu/threads.hpp"
#include "ops/checked.hpp"

namespace fastlin::bindings {
namespace {

std::string name_of(Place place) {
  return place.is_host() ? "the CPU" : "cuda:" + std::to_string(place.device);
}

// The result would be cut off from the graph, and the tensor would silently get no gradient.
void refuse_tracked(const Array& tensor) {
  static const py::handle attribute = PyUnicode_InternFromString("requires_grad");
  if (py::getattr(tensor.object(), attribute).ptr() != Py_True) return;
  static const py::handle is_grad_enabled =
      py::object(Library::of(tensor.object()).adapter.attr("is_grad_enabled")).release();
  if (is_grad_enabled().ptr() != Py_True) return;
  throw std::runtime_error(std::string(tensor.name()) +
                           " requires gradients, which fl.ops does not track: detach it, call "
                           "under torch.no_grad(), or use fastlin.torch");
}

std::optional<Matrix> rows_of(const Array& array) {
  return array.ndim() == 2 ? array.matrix() : array.fold(max(array.ndim() - 1, 0));
}

}  // namespace

const Array& Call::join(Array&& array) {
  if (!arrays_.empty() && array.place() != arrays_.front().place()) {
    const Array& other = arrays_.front();
    const std::string name = array.name();
    if (array.place().device == other.place().device) {
      throw py::value_error(name + " and " + other.name() + " are on different CUDA streams");
    }
    throw py::value_error(name + " is on " + name_of(array.place()) + ", but " + other.name() +
                          " is on " + name_of(other.place()));
  }
  return arrays_.emplace_front(std::move(array));
}

const Array& Call::read(py::handle object, const char* name) {
  const Array& array = join(Array::read(object, name));
  if (array.is_torch()) refuse_tracked(array);
  return array;
}

const Array& Call::write(py::handle object, const char* name) {
  const Array& array = join(Array::write(object, name));
  if (array.is_torch()) {
    refuse_tracked(array);
    written_tensors_.push_back(&array);
  }
  return array;
}

const Array& Call::output(py::handle out, const Array& like, Shape shape) {
  if (out.is_none()) return create(like, like.dtype(), shape);
  const Array& array = write(out, "out");
  require_shape(array, shape);
  return array;
}

const Array& Call::create(const Array& like, DType dtype, Shape shape) {
  return join(like.empty(dtype, shape));
}

const Array& Call::as_floats(const Array& array, DType dtype) {
  return checked::is_float(array.dtype()) ? array : copy(array, dtype);
}

const Array& Call::copy(const Array& array, DType dtype) { return join(array.copy(dtype)); }

Matrix Call::input_rows(const Array& array) {
  if (const auto rows = rows_of(array)) return *rows;
  return *rows_of(copy(array, array.dtype()));
}

Matrix Call::output_rows(const Array& array) {
  if (const auto rows = rows_of(array)) return *rows;
  for (int axis = 0; axis < array.ndim(); ++axis) {
    if (array.strides()[axis] == 0 && array.shape()[axis] > 1) {
      throw py::value_error(std::string(array.name()) +
                            " is written in place, but overlaps itself");
    }
  }
  const Array& stand_in = copy(array, array.dtype());
  write_backs_.emplace_back(&array, &stand_in);
  return *rows_of(stand_in);
}

void Call::run(Index work, FunctionRef<Device&> kernel) {
  const std::shared_ptr<Device> device = open_device(arrays_.front().place());
  // Below this, handing the GIL over would take a good part of the call.
  constexpr Index kBrief = 1 << 14;
  const bool is_torch = arrays_.front().is_torch();
  {
    std::optional<py::gil_scoped_release> released;
    if (work >= kBrief) released.emplace();
    is_torch ? cpu::on_openmp_threads([&] { kernel(*device); }) : kernel(*device);
  }
  if (!arrays_.front().place().is_host()) {
    for (const Array& array : arrays_) array.wait_if_unordered(*device);
  }
  for (const auto& [array, stand_in] : write_backs_) array->assign(*stand_in);
  if (written_tensors_.empty()) return;
  py::tuple tensors(written_tensors_.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) tensors[i] = written_tensors_[i]->object();
  static const py::handle mark_written =
      py::object(Library::of(tensors[0]).adapter.attr("mark_written")).release();
  mark_written(tensors);
}

void require_shape(const Array& array, Shape shape) {
  if (std::ranges::equal(array.shape(), shape)) return;
  throw py::value_error(std::string(array.name()) + " must have shape " + to_string(shape) +
                        ", not " + to_string(array.shape()));
}

void require_dimensions(const Array& array, int least, int most) {
  if (array.ndim() >= least && array.ndim() <= most) return;
  const std::string range = least == most ? "" : " to " + std::to_string(most) + "-D";
  throw py::value_error(std::string(array.name()) + " must be " + std::to_string(least) + "-D" +
                        range + ", but has shape " + to_string(array.shape()));
}

}  // namespace fastlin::bindings
