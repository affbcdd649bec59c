#include <pybind11/numpy.h>

#include <bit>

#include "bindings/arrays.hpp"
#include "bindings/large_results.hpp"
#include "bindings/libraries.hpp"
#include "core/dtype_names.hpp"

namespace fastlin::bindings {
namespace {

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
  const auto array = py::reinterpret_borrow<py::array>(object_);
  const std::optional<DType> dtype = dtype_of(array.dtype());
  if (!dtype) return Defect::type;
  constexpr char kSwapped = std::endian::native == std::endian::little ? '>' : '<';
  const bool is_aligned = array.flags() & py::detail::npy_api::NPY_ARRAY_ALIGNED_;
  if (array.dtype().byteorder() == kSwapped || !is_aligned) return Defect::encoding;
  data_ = const_cast<void*>(array.data());
  dtype_ = *dtype;
  writable_ = array.writeable();
  set_shape(int(array.ndim()), reinterpret_cast<const Index*>(array.shape()));
  for (int i = 0; i < ndim_; ++i) strides_[i] = array.strides()[i] / size_of(dtype_);
  return Defect::none;
}

Array Array::empty_numpy(DType dtype, Shape shape) const {
  const auto type = py::reinterpret_borrow<py::dtype>(descriptor(dtype));
  double bytes = size_of(dtype);
  for (const Index length : shape) bytes *= double(length);
  const auto memory = large_result(bytes);
  Array array("the result");
  array.borrow(memory ? py::array(type, shape, memory->get_pointer(), *memory)
                      : py::array(type, shape));
  array.becomes_scalar_ = shape.empty();
  return array;
}

}  // namespace fastlin::bindings
