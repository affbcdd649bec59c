// NumPy arrays are read straight from their structs: the buffer protocol would cost as much as all
// the rest of a tiny call.
#include <pybind11/numpy.h>

#include <bit>

#include "bindings/arrays.hpp"
#include "bindings/large_results.hpp"
#include "bindings/libraries.hpp"
#include "core/dtype_names.hpp"

namespace fastlin::bindings {
namespace {

using Api = py::detail::npy_api;

constexpr int kFirstUserType = 256;  // NPY_USERDEF: such as those of ml_dtypes

static_assert(sizeof(py::ssize_t) == sizeof(Index));

std::optional<DType> dtype_of(const py::dtype& dtype) {
  const py::ssize_t bytes = dtype.itemsize();
  const char kind = dtype.kind();
  if (dtype.num() >= kFirstUserType) {
    if (dtype.attr("name").cast<std::string>() == "bfloat16") return DType::bfloat16;
    return {};
  }
  if (kind == 'f' && bytes == 4) return DType::float32;
  if (kind == 'f' && bytes == 8) return DType::float64;
  if (kind == 'f' && bytes == 2) return DType::float16;
  if (kind == 'i' && bytes == 8) return DType::int64;
  if (kind == 'i' && bytes == 4) return DType::int32;
  if (kind == 'u' && bytes == 1) return DType::uint8;
  return {};
}

// NumPy knows the name bfloat16 once any array has had that type.
py::handle descriptor(DType dtype) {
  static py::handle descriptors[static_cast<int>(DType::float64) + 1];
  py::handle& cached = descriptors[static_cast<int>(dtype)];
  if (!cached) cached = py::dtype(name_of(dtype)).release();
  return cached;
}

}  // namespace

Array::Defect Array::borrow_numpy() {
  const auto* array = py::detail::array_proxy(object_.ptr());
  const auto type = py::reinterpret_borrow<py::dtype>(array->descr);
  const std::optional<DType> dtype = dtype_of(type);
  if (!dtype) return Defect::type;
  constexpr char kSwapped = std::endian::native == std::endian::little ? '>' : '<';
  if (type.byteorder() == kSwapped || !(array->flags & Api::NPY_ARRAY_ALIGNED_)) {
    return Defect::encoding;
  }
  data_ = array->data;
  dtype_ = *dtype;
  writable_ = array->flags & Api::NPY_ARRAY_WRITEABLE_;
  set_shape(array->nd, reinterpret_cast<const Index*>(array->dimensions));
  const int shift = std::countr_zero(static_cast<unsigned>(size_of(dtype_)));
  for (int i = 0; i < ndim_; ++i) strides_[i] = array->strides[i] >> shift;
  return Defect::none;
}

Array Array::empty_numpy(DType dtype, Shape shape) const {
  const Api& api = Api::get();
  const py::handle type = descriptor(dtype);
  Array array("the result");
  double bytes = size_of(dtype);
  for (const Index length : shape) bytes *= double(length);
  if (const auto memory = large_result(bytes)) {
    array.borrow(
        py::array(py::reinterpret_borrow<py::dtype>(type), shape, memory->get_pointer(), *memory));
    return array;
  }
  double zero = 0;
  PyObject* made =
      shape.empty()
          ? api.PyArray_Scalar_(&zero, type.ptr(), nullptr)
          : api.PyArray_NewFromDescr_(
                api.PyArray_Type_, type.inc_ref().ptr(), static_cast<int>(shape.size()),
                reinterpret_cast<const Py_intptr_t*>(shape.data()), nullptr, nullptr, 0, nullptr);
  if (!made) throw py::error_already_set();
  if (shape.empty()) {
    // A scalar's value follows its object header (PyArrayScalar_VAL), and nobody has seen it yet.
    array.library_ = library_;
    array.object_ = py::reinterpret_steal<py::object>(made);
    array.data_ = made + 1;
    array.dtype_ = dtype;
  } else {
    array.borrow(py::reinterpret_steal<py::object>(made));
  }
  return array;
}

}  // namespace fastlin::bindings
