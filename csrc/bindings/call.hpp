// What every function of fl.ops does around its kernel.
#pragma once

#include <forward_list>
#include <vector>

#include "bindings/arrays.hpp"

namespace fastlin::bindings {

// Holds one call's arrays, which must all be in one place.
class Call {
 public:
  const Array& read(py::handle object, const char* name);
  const Array& write(py::handle object, const char* name);
  // `out` if it is not None, and otherwise a new array of the kind and type of `like`.
  const Array& output(py::handle out, const Array& like, Shape shape);
  const Array& create(const Array& like, DType dtype, Shape shape);

  // The array itself if it holds floats, and otherwise a copy as `dtype`.
  const Array& as_floats(const Array& array, DType dtype);
  const Array& copy(const Array& array, DType dtype);

  // With the last axis as the columns. Where strides cannot say that, these give a copy, which for
  // an output is written back at the end.
  Matrix input_rows(const Array& array);
  Matrix output_rows(const Array& array);

  // `work` is about the number of elements or vector multiply-adds.
  void run(Index work, FunctionRef<Device&> kernel);

 private:
  const Array& join(Array&& array);

  std::forward_list<Array> arrays_;
  std::vector<const Array*> written_tensors_;  // PyTorch's, whose autograd must be told
  std::vector<std::pair<const Array*, const Array*>> write_backs_;
};

void require_shape(const Array& array, Shape shape);
void require_dimensions(const Array& array, int least, int most);

}  // namespace fastlin::bindings
