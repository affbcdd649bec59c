#include "bindings/arrays.hpp"

#include "bindings/libraries.hpp"
#include "core/dtype_names.hpp"

namespace fastlin::bindings {
namespace {

py::tuple to_tuple(Shape shape) {
  py::tuple result(shape.size());
  for (std::size_t i = 0; i < shape.size(); ++i) result[i] = shape[i];
  return result;
}

// Consecutive axes as one.
struct Axis {
  Index size = 1, stride = 1;
};

std::optional<Axis> merge(Shape shape, Shape strides) {
  Axis merged;
  for (std::size_t i = shape.size(); i-- > 0;) {
    if (shape[i] == 1) continue;
    if (merged.size == 1) {
      merged.stride = strides[i];
    } else if (strides[i] != merged.size * merged.stride) {
      return {};
    }
    merged.size *= shape[i];
  }
  return merged;
}

}  // namespace

std::string to_string(Shape shape) { return py::repr(to_tuple(shape)); }

Array Array::read(py::handle object, const char* name) {
  Array array(name);
  const Library& library = Library::of(object);
  if (!library.is_array ||
      array.borrow(py::reinterpret_borrow<py::object>(object)) != Defect::none) {
    if (array.borrow(library.adapter.attr("readable")(object, name)) != Defect::none) {
      throw py::type_error(std::string(name) + " has a type or alignment that cannot be read");
    }
  }
  return array;
}

Array Array::write(py::handle object, const char* name) {
  const auto refusal = [&](const std::string& cause) {
    return name + (" is written in place, but " + cause);
  };
  if (!Library::of(object).is_array) {
    const std::string type = py::str(py::type::handle_of(object).attr("__name__"));
    throw py::type_error(refusal("it is a " + type + ", not a NumPy array or DLPack tensor"));
  }
  Array array(name);
  const Defect defect = array.borrow(py::reinterpret_borrow<py::object>(object));
  if (defect == Defect::type) throw py::type_error(refusal("it does not hold floats"));
  if (defect == Defect::encoding) {
    throw py::value_error(refusal("it is unaligned, byte-swapped or a negated view"));
  }
  if (!array.writable_) throw py::value_error(refusal("it is read-only"));
  return array;
}

Array::Defect Array::borrow(py::object object) {
  library_ = &Library::of(object);
  object_ = std::move(object);
  const Defect defect = library_->is_numpy ? borrow_numpy() : borrow_dlpack();
  if (defect != Defect::none) return defect;
  if (size() == 0) {
    // An empty array may have no address and any strides, but a null Matrix is an absent one.
    alignas(64) static char nothing;
    data_ = &nothing;
    pack_strides();
  } else if (!data_) {
    throw py::value_error(std::string(name_) + " has no memory behind it");
  }
  const auto misalignment = reinterpret_cast<std::uintptr_t>(data_) & (size_of(dtype_) - 1);
  return misalignment ? Defect::encoding : Defect::none;
}

void Array::set_shape(int ndim, const Index* shape) {
  if (ndim > kMaxDimensions) {
    throw py::value_error(std::string(name_) + " has " + std::to_string(ndim) +
                          " dimensions; the limit is " + std::to_string(kMaxDimensions));
  }
  ndim_ = ndim;
  for (int i = 0; i < ndim; ++i) shape_[i] = shape[i];
}

void Array::pack_strides() {
  Index stride = 1;
  for (int i = ndim_; i-- > 0; stride *= shape_[i]) strides_[i] = stride;
}

Array Array::empty(DType dtype, Shape shape) const {
  if (library_->is_numpy) return empty_numpy(dtype, shape);
  // On a GPU, the library's own allocator knows about its streams and graphs.
  if (library_->exchange && place_.is_host()) return empty_exported(dtype, shape);
  const py::object made = library_->adapter.attr("empty")(object_, to_tuple(shape), name_of(dtype));
  return made.is_none() ? empty_exported(dtype, shape) : write(made, "the result");
}

py::object Array::result() const {
  if (becomes_scalar_) return object_[py::tuple()];
  if (!awaits_export_) return object_;
  wait_if_unordered(*open_device(place_));
  return library_->adapter.attr("adopt")(object_, capsule_, place_.device);
}

Array Array::copy(DType dtype) const {
  Array array = read(Library::of(object_).adapter.attr("copy")(object_, name_of(dtype)), name_);
  if (array.dtype_ != dtype || !array.fold(0) || !array.fold(0)->is_packed()) {
    throw py::value_error(std::string(name_) + " must be a contiguous array of " + name_of(dtype));
  }
  return array;
}

void Array::assign(const Array& from) const {
  library_->adapter.attr("assign")(object_, from.object_);
}

void Array::wait_if_unordered(Device& device) const {
  if (place_.is_host() || library_->is_known || size() == 0) return;
  const py::gil_scoped_release released;
  char byte;
  device.download(&byte, data_, 1);
}

bool Array::can_transpose() const { return library_->is_known; }

bool Array::is_torch() const { return library_->is_torch; }

Index Array::size() const {
  Index product = 1;
  for (const Index length : shape()) product *= length;
  return product;
}

Matrix Array::matrix() const {
  if (ndim_ > 2) {
    throw py::value_error(std::string(name_) + " must be a vector or a matrix, but has shape " +
                          to_string(shape()));
  }
  // An axis of length 1 may come with any stride.
  const Index rows = ndim_ > 0 ? shape_[0] : 1, cols = ndim_ > 1 ? shape_[1] : 1;
  return {data_, dtype_, rows, cols, rows == 1 ? cols : strides_[0], cols == 1 ? 1 : strides_[1]};
}

std::optional<Matrix> Array::fold(int row_axes) const {
  const auto rows = merge(shape().first(row_axes), strides().first(row_axes));
  const auto cols = merge(shape().subspan(row_axes), strides().subspan(row_axes));
  if (!rows || !cols) return {};
  const Index row_stride = rows->size == 1 ? cols->size : rows->stride;
  return Matrix{data_, dtype_, rows->size, cols->size, row_stride, cols->stride};
}

}  // namespace fastlin::bindings
