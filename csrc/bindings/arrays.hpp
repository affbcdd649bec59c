// The caller's arrays, borrowed without copying, and new arrays of the same kind.
#pragma once

#include <pybind11/pybind11.h>

#include <initializer_list>
#include <optional>
#include <span>
#include <string>

#include "bindings/devices.hpp"

struct DLManagedTensorVersioned;

namespace fastlin::bindings {

namespace py = pybind11;

using Shape = std::span<const Index>;

std::string to_string(Shape shape);

struct Library;

// A NumPy array or DLPack tensor, kept alive. Making and destroying one needs the GIL. `name` is
// for error messages, and must outlive it.
class Array {
 public:
  static constexpr int kMaxDimensions = 12;

  // Copies only what no kernel could read: lists, unaligned or byte-swapped NumPy arrays, and
  // booleans and integers that DType lacks, which are widened.
  static Array read(py::handle object, const char* name);
  // Never copies: what cannot be written in place is an error.
  static Array write(py::handle object, const char* name);

  // A packed, uninitialised array of this one's kind, in its place.
  Array empty(DType dtype, Shape shape) const;
  Array empty(DType dtype, std::initializer_list<Index> shape) const {
    return empty(dtype, Shape(shape));
  }
  // The Python object, to be asked for once, after the kernels that fill it have been called. As
  // in NumPy's own functions, a new NumPy array with no dimensions becomes a scalar.
  py::object result() const;

  // A packed copy, made by the array's own library.
  Array copy(DType dtype) const;
  // Has that library overwrite this array with another of its shape.
  void assign(const Array& from) const;
  // Where the library's stream is unknown, it cannot be relied on to wait for ours.
  void wait_if_unordered(Device& device) const;

  const char* name() const { return name_; }
  py::handle object() const { return object_; }
  bool is_torch() const;
  bool can_transpose() const;  // whether the object's `T` is a view
  void* data() const { return data_; }
  DType dtype() const { return dtype_; }
  Place place() const { return place_; }
  int ndim() const { return ndim_; }
  Shape shape() const { return {shape_, shape_ + ndim_}; }
  Shape strides() const { return {strides_, strides_ + ndim_}; }  // in elements
  Index size() const;

  // Up to two dimensions; a vector is one column.
  Matrix matrix() const;
  // The first `row_axes` axes as the rows and the rest as the columns, if strides can say that.
  std::optional<Matrix> fold(int row_axes) const;

 private:
  struct Release {
    void operator()(DLManagedTensorVersioned*) const;
  };
  enum class Defect { none, type, encoding };

  explicit Array(const char* name) : name_(name) {}
  Defect borrow(py::object object);
  Defect borrow_numpy();
  Defect borrow_dlpack();
  void set_shape(int ndim, const Index* shape);
  void pack_strides();
  Array empty_numpy(DType dtype, Shape shape) const;
  Array empty_exported(DType dtype, Shape shape) const;

  const char* name_;
  const Library* library_ = nullptr;
  py::object object_;
  py::object capsule_;  // from __dlpack__, or holding memory of ours that result() will export
  std::unique_ptr<DLManagedTensorVersioned, Release> tensor_;  // from the C exchange API
  void* data_ = nullptr;
  DType dtype_ = DType::float32;
  Place place_;
  bool writable_ = true, awaits_export_ = false, becomes_scalar_ = false;
  int ndim_ = 0;
  Index shape_[kMaxDimensions], strides_[kMaxDimensions];
};

}  // namespace fastlin::bindings
