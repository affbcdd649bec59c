#include <dlpack/dlpack.h>

#include <algorithm>

#include "bindings/arrays.hpp"
#include "bindings/libraries.hpp"

namespace fastlin::bindings {
namespace {

// In the order of DType.
constexpr DLDataType kTypes[] = {{kDLUInt, 8, 1},   {kDLInt, 32, 1},    {kDLInt, 64, 1},
                                 {kDLFloat, 16, 1}, {kDLBfloat, 16, 1}, {kDLFloat, 32, 1},
                                 {kDLFloat, 64, 1}};

std::optional<DType> dtype_of(DLDataType type) {
  const auto* found = std::ranges::find_if(kTypes, [&](DLDataType known) {
    return known.code == type.code && known.bits == type.bits && known.lanes == type.lanes;
  });
  if (found == std::end(kTypes)) return {};
  return static_cast<DType>(found - kTypes);
}

int ordinal_of(DLDevice device, const char* name) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return -1;
  if (device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged) {
    return device.device_id;
  }
  throw py::value_error(std::string(name) + " is neither on the CPU nor on a CUDA device");
}

// CuPy divides a stride in bytes by an unsigned item size, so a negative one comes out huge.
// Multiplying wraps it back, and leaves any other as it is.
Index signed_stride(std::int64_t stride, DType dtype) {
  return static_cast<Index>(static_cast<std::uint64_t>(stride) * size_of(dtype)) / size_of(dtype);
}

// PyTorch may keep a sign apart from the values, and DLPack would lose it.
bool is_negated_view(py::handle tensor) {
  static const py::handle method = PyUnicode_InternFromString("is_neg");
  PyObject* answer = PyObject_CallMethodNoArgs(tensor.ptr(), method.ptr());
  if (!answer) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(answer).ptr() == Py_True;
}

// Memory of ours, for a library to take over through either version of the protocol.
struct Exported {
  std::shared_ptr<Device> device;
  Buffer memory;
  Index shape[Array::kMaxDimensions], strides[Array::kMaxDimensions];
  DLManagedTensor managed;
  DLManagedTensorVersioned versioned;

  template <class Managed>
  static void destroy(Managed* self) {
    delete static_cast<Exported*>(self->manager_ctx);
  }
};

void destroy_unless_consumed(PyObject* capsule) {
  if (!PyCapsule_IsValid(capsule, "dltensor")) return;
  auto* managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, "dltensor"));
  managed->deleter(managed);
}

}  // namespace

void Array::Release::operator()(DLManagedTensorVersioned* tensor) const {
  if (tensor->deleter) tensor->deleter(tensor);
}

Array::Defect Array::borrow_dlpack() {
  const DLPackExchangeAPI* exchange = library_->exchange;
  DLManagedTensorVersioned* versioned = nullptr;
  const DLTensor* tensor = nullptr;
  if (exchange) {
    if (exchange->managed_tensor_from_py_object_no_sync(object_.ptr(), &versioned) != 0) {
      throw py::error_already_set();
    }
    tensor_.reset(versioned);
  } else {
    // The capsule is kept rather than consumed, so its own destructor ends the loan.
    const auto [capsule, stream] =
        library_->adapter.attr("export")(object_).cast<std::pair<py::capsule, std::uintptr_t>>();
    capsule_ = capsule;
    place_.stream = reinterpret_cast<void*>(stream);
    if (PyCapsule_IsValid(capsule.ptr(), "dltensor")) {
      tensor = &capsule.get_pointer<DLManagedTensor>()->dl_tensor;
      writable_ = library_->is_known;  // the old protocol cannot say
    } else if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned")) {
      versioned = capsule.get_pointer<DLManagedTensorVersioned>();
    }
  }
  if (versioned && versioned->version.major == DLPACK_MAJOR_VERSION) {
    tensor = &versioned->dl_tensor;
    constexpr auto kUnwritable = DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED;
    writable_ = !(versioned->flags & kUnwritable);
  }
  if (!tensor) throw py::buffer_error(std::string(name_) + " gave an unknown kind of capsule");

  place_.device = ordinal_of(tensor->device, name_);
  if (exchange && !place_.is_host() &&
      exchange->current_work_stream(kDLCUDA, place_.device, &place_.stream) != 0) {
    throw py::error_already_set();
  }
  const std::optional<DType> dtype = dtype_of(tensor->dtype);
  if (!dtype) return Defect::type;
  dtype_ = *dtype;
  data_ = tensor->data ? static_cast<char*>(tensor->data) + tensor->byte_offset : nullptr;
  set_shape(tensor->ndim, tensor->shape);
  if (tensor->strides) {
    for (int i = 0; i < ndim_; ++i) strides_[i] = signed_stride(tensor->strides[i], dtype_);
  } else {
    pack_strides();
  }
  return library_->is_torch && is_negated_view(object_) ? Defect::encoding : Defect::none;
}

Array Array::empty_exported(DType dtype, Shape shape) const {
  Array array("the result");
  array.library_ = library_;
  array.object_ = object_;
  array.dtype_ = dtype;
  array.place_ = place_;
  array.set_shape(static_cast<int>(shape.size()), shape.data());
  array.pack_strides();

  auto exported = std::make_unique<Exported>();
  exported->device = open_device(place_);
  exported->memory = Buffer(*exported->device, max<Index>(array.size(), 1), size_of(dtype));
  array.data_ = exported->memory.data();
  std::ranges::copy(array.shape(), exported->shape);
  std::ranges::copy(array.strides(), exported->strides);
  const DLTensor tensor{.data = array.data_,
                        .device = {place_.is_host() ? kDLCPU : kDLCUDA, max(place_.device, 0)},
                        .ndim = array.ndim_,
                        .dtype = kTypes[static_cast<int>(dtype)],
                        .shape = exported->shape,
                        .strides = exported->strides};
  if (library_->exchange && place_.is_host()) {
    exported->versioned = {
        {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION}, exported.get(), Exported::destroy, 0, tensor};
    void* made = nullptr;
    if (library_->exchange->managed_tensor_to_py_object_no_sync(&exported.release()->versioned,
                                                                &made) != 0) {
      throw py::error_already_set();
    }
    array.object_ = py::reinterpret_steal<py::object>(static_cast<PyObject*>(made));
    return array;
  }
  // Through from_dlpack, which may read it at once, and so must wait until it is filled.
  exported->managed = {tensor, exported.get(), Exported::destroy};
  array.capsule_ = py::capsule(&exported->managed, "dltensor", destroy_unless_consumed);
  array.awaits_export_ = true;
  exported.release();
  return array;
}

}  // namespace fastlin::bindings
