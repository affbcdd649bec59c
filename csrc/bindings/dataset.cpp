#include "bindings/training.hpp"

namespace fastlin::bindings {
namespace {

// 32-bit indices stay as they are.
DType index_type(py::handle object) {
  return py::isinstance<py::array_t<std::int32_t>>(object) ? DType::int32 : DType::int64;
}

}  // namespace

py::dtype numpy_type(DType dtype) {
  switch (dtype) {
    case DType::int32:
      return py::dtype::of<std::int32_t>();
    case DType::int64:
      return py::dtype::of<std::int64_t>();
    case DType::float32:
      return py::dtype::of<float>();
    case DType::float64:
      return py::dtype::of<double>();
    default:
      throw std::logic_error("not a type of targets or parameters");
  }
}

py::array packed_array(py::handle object, DType dtype) {
  using Api = py::detail::npy_api;
  constexpr int kFlags = Api::NPY_ARRAY_ENSUREARRAY_ | Api::NPY_ARRAY_C_CONTIGUOUS_ |
                         Api::NPY_ARRAY_ALIGNED_ | Api::NPY_ARRAY_FORCECAST_;
  PyObject* array = Api::get().PyArray_FromAny_(object.ptr(), numpy_type(dtype).release().ptr(), 0,
                                                0, kFlags, nullptr);
  if (!array) throw py::error_already_set();
  return py::reinterpret_steal<py::array>(array);
}

py::array sized_array(py::handle object, DType dtype, Index size, const char* name) {
  py::array array = packed_array(object, dtype);
  if (array.size() != size) {
    throw py::value_error(std::string(name) + " must hold " + std::to_string(size) +
                          " values, not " + std::to_string(array.size()));
  }
  return array;
}

py::array read_buffer(Device& device, std::shared_ptr<const Buffer> buffer, DType dtype,
                      py::array::ShapeContainer shape, bool copy) {
  if (copy || !device.is_host() || !buffer->data()) {
    py::array array(numpy_type(dtype), shape);
    device.download(array.mutable_data(), buffer->data(), buffer->bytes());
    return array;
  }
  const py::capsule owner(new auto(buffer),
                          [](void* kept) { delete static_cast<decltype(buffer)*>(kept); });
  return py::array(numpy_type(dtype), shape, buffer->data(), owner);
}

BoundDataset::BoundDataset(py::handle x, DType real, int device, py::handle labels,
                           py::handle values, py::handle weights, py::handle subset,
                           py::handle offsets)
    : ordinal_(device) {
  Features features;
  Place place{device};
  bool on_host = true;
  if (PyTuple_Check(x.ptr())) {
    const auto parts = py::reinterpret_borrow<py::tuple>(x);
    features.sparse =
        parts[1].cast<py::array>().ndim() == 2 ? keep_coded(parts, real) : keep_sparse(parts, real);
  } else {
    dense_ = Array::read(x, "X");
    if (dense_->ndim() != 2)
      throw py::value_error("X must be a matrix, not of shape " + to_string(dense_->shape()));
    features.dense = dense_->matrix();
    on_host = dense_->place().is_host();
    if (!on_host && dense_->place().device != device) {
      throw py::value_error("X is on another device than the one to work on");
    }
    if (!on_host) place = dense_->place();
  }
  const Targets targets{keep(labels, index_type(labels)), keep(values, real), keep(weights, real),
                        keep(offsets, real)};
  if (targets.labels.cols > 1 || targets.weights.cols > 1) {
    throw py::value_error("labels and weights must be vectors");
  }
  const Matrix chosen = keep(subset, DType::int64);
  dataset_.emplace(open_device(place), real, features, on_host, targets,
                   Selection{chosen.at<Index>(), 0, chosen.size()});
}

Matrix BoundDataset::keep(py::handle object, DType dtype) {
  if (object.is_none()) return {};
  const py::array array = packed_array(object, dtype);
  if (array.ndim() != 1 && array.ndim() != 2)
    throw py::value_error("expected a vector or a matrix");
  kept_.push_back(array);
  return Matrix::packed(array.data(), dtype, array.shape(0),
                        array.ndim() == 2 ? array.shape(1) : 1);
}

SparseMatrix BoundDataset::keep_sparse(const py::tuple& parts, DType real) {
  const DType indices =
      index_type(parts[1]) == index_type(parts[2]) ? index_type(parts[1]) : DType::int64;
  const Matrix values = keep(parts[0], real), columns = keep(parts[1], indices),
               offsets = keep(parts[2], indices);
  if (!values || offsets.size() == 0 || values.size() != columns.size()) {
    throw py::value_error("sparse X is malformed: its data, indices and indptr do not match");
  }
  return {values.data,        columns.data,           offsets.data, indices,
          offsets.size() - 1, parts[3].cast<Index>(), values.size()};
}

SparseMatrix BoundDataset::keep_coded(const py::tuple& parts, DType real) {
  const Matrix numbers = keep(parts[0], real), codes = keep(parts[1], DType::int32),
               places = keep(parts[2], DType::int32);
  if (numbers.rows != codes.rows || places.size() != numbers.cols) {
    throw py::value_error("a table's numbers, codes and places do not match");
  }
  coded_ = {numbers, places.at<std::int32_t>(), codes};
  const Index nonzeros = numbers.size() + codes.size();
  // A solver that copies some of the columns gives its compressed rows this type of index.
  return {.index_type = nonzeros < INT32_MAX ? DType::int32 : DType::int64,
          .rows = codes.rows,
          .cols = parts[3].cast<Index>(),
          .nonzeros = nonzeros,
          .coded = &coded_};
}

void bind_dataset(py::module_& module) {
  using namespace py::literals;
  py::class_<BoundDataset>(module, "Dataset")
      .def(py::init([](py::handle x, bool float64, int device, py::handle labels, py::handle values,
                       py::handle weights, py::handle subset, py::handle offsets) {
             return std::make_unique<BoundDataset>(x, real_type(float64), device, labels, values,
                                                   weights, subset, offsets);
           }),
           "X"_a, py::kw_only(), "float64"_a, "device"_a = -1, "labels"_a = py::none(),
           "values"_a = py::none(), "weights"_a = py::none(), "subset"_a = py::none(),
           "offsets"_a = py::none())
      .def_property_readonly("rows", [](BoundDataset& self) { return self.get().rows().count; });
}

}  // namespace fastlin::bindings
