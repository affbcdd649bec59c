#include "bindings/ops.hpp"

#include <algorithm>
#include <array>

#include "bindings/call.hpp"
#include "bindings/settings.hpp"
#include "ops/checked.hpp"

namespace fastlin::bindings {
namespace {

using py::handle;
using py::object;

bool is_word(handle value, const char* word) {
  return PyUnicode_Check(value.ptr()) && PyUnicode_CompareWithASCIIString(value.ptr(), word) == 0;
}

Reduction reduction_of(handle value) {
  if (is_word(value, "mean")) return Reduction::mean;
  if (is_word(value, "sum")) return Reduction::sum;
  if (is_word(value, "none")) return Reduction::none;
  throw py::value_error("reduction must be 'mean', 'sum' or 'none', not " +
                        std::string(py::repr(value)));
}

Activation activation_of(handle value) {
  if (value.is_none()) return Activation::identity;
  if (is_word(value, "relu")) return Activation::relu;
  if (is_word(value, "tanh")) return Activation::tanh;
  if (is_word(value, "sigmoid")) return Activation::sigmoid;
  throw py::value_error("activation must be None, 'relu', 'tanh' or 'sigmoid', not " +
                        std::string(py::repr(value)));
}

// An elementwise operation on such arrays works on their transposes, and its result is laid out as
// they are.
bool is_column_major(const Array& array) {
  return array.ndim() == 2 && array.shape()[0] > 1 && array.shape()[1] > 1 &&
         array.strides()[0] == 1 && array.strides()[1] > 1 && array.can_transpose();
}

object transposed(handle array) { return array.attr("T"); }

// Products and activations

Index product_work(const Matrix& a, Index cols) { return a.size() * ceil_div(cols, 8); }

Matrix optional_vector(const Array* array) {
  if (!array) return {};
  require_dimensions(*array, 1, 1);
  return array->matrix();
}

object matmul(handle a_object, handle b_object, handle out_object) {
  Call call;
  const Array &a = call.read(a_object, "a"), &b = call.read(b_object, "b");
  require_dimensions(a, 1, 2);
  require_dimensions(b, 1, 2);
  if (a.shape().back() != b.shape().front()) {
    throw py::value_error("cannot multiply shapes " + to_string(a.shape()) + " and " +
                          to_string(b.shape()));
  }
  const Matrix left = call.input_rows(a), right = b.matrix();
  const Index both[] = {left.rows, right.cols};
  const Array& out = call.output(out_object, a, Shape(both + (a.ndim() == 1), both + b.ndim()));
  const Matrix product = *out.fold(a.ndim() - 1);
  call.run(product_work(left, right.cols),
           [&](Device& device) { checked::matmul(device, left, right, product); });
  return out.result();
}

object linear(handle x_object, handle weight_object, handle bias_object, handle activation_name,
              handle out_object) {
  Call call;
  const Activation activation = activation_of(activation_name);
  const Array &x = call.read(x_object, "x"), &weight = call.read(weight_object, "weight");
  require_dimensions(x, 1, Array::kMaxDimensions);
  require_dimensions(weight, 2, 2);
  const Matrix bias =
      optional_vector(bias_object.is_none() ? nullptr : &call.read(bias_object, "bias"));
  Index shape[Array::kMaxDimensions];
  std::ranges::copy(x.shape(), shape);
  shape[x.ndim() - 1] = weight.shape()[0];
  const Array& out = call.output(out_object, x, Shape(shape, x.shape().size()));
  const Matrix from = call.input_rows(x), weights = weight.matrix(), to = call.output_rows(out);
  call.run(product_work(from, to.cols),
           [&](Device& device) { checked::linear(device, from, weights, bias, activation, to); });
  return out.result();
}

object map_rows(handle x_object, handle out_object, bool is_elementwise,
                FunctionRef<Device&, const Matrix&, const Matrix&> kernel) {
  Call call;
  const Array& x = call.read(x_object, "x");
  if (is_elementwise && out_object.is_none() && is_column_major(x)) {
    return transposed(map_rows(transposed(x.object()), out_object, false, kernel));
  }
  const Array& out = call.output(out_object, x, x.shape());
  const Matrix from = call.input_rows(x), to = call.output_rows(out);
  call.run(from.size(), [&](Device& device) { kernel(device, from, to); });
  return out.result();
}

template <Activation activation>
object activate(handle x, handle out) {
  return map_rows(x, out, true, [](Device& device, const Matrix& from, const Matrix& to) {
    checked::activate(device, activation, from, to);
  });
}

template <bool log>
object softmax(handle x, handle out) {
  return map_rows(x, out, false, [](Device& device, const Matrix& from, const Matrix& to) {
    checked::softmax(device, log, from, to);
  });
}

// Losses

Matrix matrix_or_none(const Array* array) { return array ? array->matrix() : Matrix{}; }
object result_or_none(const Array* array) { return array ? array->result() : py::none(); }

const Array& create_loss(Call& call, const Array& like, Reduction reduction, Shape each) {
  return call.create(like, checked::real_of(like.dtype()),
                     reduction == Reduction::none ? each : Shape());
}

Matrix read_labels(Call& call, handle labels_object, DType real) {
  const Array& labels = call.read(labels_object, "labels");
  require_dimensions(labels, 1, 2);
  if (labels.ndim() == 2) return call.as_floats(labels, real).matrix();
  if (checked::is_float(labels.dtype()) && labels.size() > 0) {
    throw py::type_error(
        "labels must be integer class indices or 2-D rows of probabilities, not 1-D floats");
  }
  const bool is_index = labels.dtype() == DType::int64 || labels.dtype() == DType::int32;
  return (is_index ? labels : call.copy(labels, DType::int32)).matrix();
}

checked::CrossEntropy read_cross_entropy(Call& call, DType dtype, handle labels, handle reduction,
                                         handle class_weight, handle label_smoothing,
                                         handle ignore_index, handle grad_scale, handle row_scale) {
  const DType real = checked::real_of(dtype);
  const auto factors = [&](handle given, const char* name, int least_dimensions) -> Matrix {
    if (given.is_none()) return {};
    const Array& array = call.as_floats(call.read(given, name), real);
    require_dimensions(array, least_dimensions, 1);
    return array.matrix();
  };
  return {.labels = read_labels(call, labels, real),
          .reduction = reduction_of(reduction),
          .class_weight = factors(class_weight, "class_weight", 1),
          .label_smoothing = number(label_smoothing, "label_smoothing"),
          .ignore_index = integer(ignore_index, "ignore_index"),
          .grad_scale = number(grad_scale, "grad_scale"),
          .row_scale = factors(row_scale, "row_scale", 0)};
}

object softmax_cross_entropy(handle logits_object, handle labels, handle reduction,
                             handle class_weight, handle label_smoothing, handle ignore_index,
                             handle grad_scale, handle row_scale, handle wants_gradient,
                             handle out_object) {
  Call call;
  const Array& logits = call.read(logits_object, "logits");
  require_dimensions(logits, 2, 2);
  const checked::CrossEntropy options =
      read_cross_entropy(call, logits.dtype(), labels, reduction, class_weight, label_smoothing,
                         ignore_index, grad_scale, row_scale);
  const Array* out =
      flag(wants_gradient) ? &call.output(out_object, logits, logits.shape()) : nullptr;
  if (!out && !out_object.is_none()) throw py::value_error("out has no use with gradient=False");
  const Array& loss = create_loss(call, logits, options.reduction, logits.shape().first(1));
  call.run(logits.size(), [&](Device& device) {
    checked::softmax_cross_entropy(device, logits.matrix(), options, loss.matrix(),
                                   matrix_or_none(out));
  });
  return py::make_tuple(loss.result(), result_or_none(out));
}

// Whether `wrt` names x, the weight and the bias.
std::array<bool, 3> wanted_gradients(handle wrt) {
  constexpr std::array kNames{"x", "weight", "bias"};
  std::array<bool, 3> wanted{};
  for (const handle given : py::tuple(py::reinterpret_borrow<object>(wrt))) {
    const auto name = std::ranges::find_if(kNames, [&](auto word) { return is_word(given, word); });
    if (name == kNames.end() || wanted[name - kNames.begin()]) {
      throw py::value_error("wrt must be a collection of 'x', 'weight' and 'bias', not " +
                            std::string(py::repr(wrt)));
    }
    wanted[name - kNames.begin()] = true;
  }
  return wanted;
}

object linear_cross_entropy(handle x_object, handle weight_object, handle labels,
                            handle bias_object, handle reduction, handle class_weight,
                            handle label_smoothing, handle ignore_index, handle grad_scale,
                            handle row_scale, handle wrt) {
  Call call;
  const auto [wants_x, wants_weight, wants_bias] = wanted_gradients(wrt);
  const Array &x = call.read(x_object, "x"), &weight = call.read(weight_object, "weight");
  const Array* bias = bias_object.is_none() ? nullptr : &call.read(bias_object, "bias");
  require_dimensions(x, 2, 2);
  require_dimensions(weight, 2, 2);
  const checked::Layer layer{x.matrix(), weight.matrix(), optional_vector(bias)};
  const checked::CrossEntropy options =
      read_cross_entropy(call, x.dtype(), labels, reduction, class_weight, label_smoothing,
                         ignore_index, grad_scale, row_scale);
  const auto gradient = [&](const Array* of, bool wanted) {
    return of && wanted ? &call.create(*of, of->dtype(), of->shape()) : nullptr;
  };
  const Array *dx = gradient(&x, wants_x), *dweight = gradient(&weight, wants_weight);
  const Array* dbias = gradient(bias, wants_bias);
  const Array& loss = create_loss(call, x, options.reduction, x.shape().first(1));
  call.run(product_work(layer.x, layer.weight.rows), [&](Device& device) {
    checked::linear_cross_entropy(
        device, layer, options, loss.matrix(),
        {matrix_or_none(dx), matrix_or_none(dweight), matrix_or_none(dbias)});
  });
  return py::make_tuple(loss.result(), result_or_none(dx), result_or_none(dweight),
                        result_or_none(dbias));
}

template <LossKind kind>
object pointwise_loss(handle outputs_object, handle targets_object, handle reduction_name,
                      handle out_object) {
  Call call;
  const Reduction reduction = reduction_of(reduction_name);
  const Array& outputs = call.read(outputs_object, "outputs");
  const Array& targets =
      call.as_floats(call.read(targets_object, "targets"), checked::real_of(outputs.dtype()));
  require_shape(targets, outputs.shape());
  if (out_object.is_none() && is_column_major(outputs) && is_column_major(targets)) {
    const py::tuple results = pointwise_loss<kind>(
        transposed(outputs.object()), transposed(targets.object()), reduction_name, out_object);
    const object loss = results[0];
    return py::make_tuple(reduction == Reduction::none ? transposed(loss) : loss,
                          transposed(results[1]));
  }
  const Array& out = call.output(out_object, outputs, outputs.shape());
  const Array& loss = create_loss(call, outputs, reduction, outputs.shape());
  const Matrix from = call.input_rows(outputs), values = call.input_rows(targets);
  const Matrix to = call.output_rows(out), result = call.output_rows(loss);
  call.run(from.size(), [&](Device& device) {
    checked::pointwise_loss(device, kind, from, values, reduction, result, to);
  });
  return py::make_tuple(loss.result(), out.result());
}

// Updates

// Whether it fills a run of memory, in any order of its axes.
bool is_dense(const Array& array) {
  for (Index filled = 1; filled < array.size();) {
    int axis = 0;
    while (axis < array.ndim() && (array.shape()[axis] == 1 || array.strides()[axis] != filled)) {
      ++axis;
    }
    if (axis == array.ndim()) return false;
    filled *= array.shape()[axis];
  }
  return true;
}

bool is_laid_out_as(const Array& array, const Array& other) {
  for (int axis = 0; axis < array.ndim(); ++axis) {
    if (array.shape()[axis] > 1 && array.strides()[axis] != other.strides()[axis]) return false;
  }
  return true;
}

// The parameters, the gradient, and the two kinds of state, which may be None.
using UpdateObjects = std::array<handle, 4>;
using UpdateNames = std::array<const char*, 4>;
constexpr std::size_t kGradient = 1;

UpdateBlock read_block(Call& call, const UpdateObjects& objects, const UpdateNames& names) {
  const Array* arrays[4] = {&call.write(objects[0], names[0])};
  bool is_flat = is_dense(*arrays[0]);
  for (std::size_t i = 1; i < 4 && names[i]; ++i) {
    arrays[i] =
        &(i == kGradient ? call.read(objects[i], names[i]) : call.write(objects[i], names[i]));
    require_shape(*arrays[i], arrays[0]->shape());
    is_flat = is_flat && is_laid_out_as(*arrays[i], *arrays[0]);
  }
  const auto matrix = [&](std::size_t i) -> Matrix {
    if (!arrays[i]) return {};
    const Array& array = *arrays[i];
    if (is_flat) return Matrix::packed(array.data(), array.dtype(), 1, array.size());
    return i == kGradient ? call.input_rows(array) : call.output_rows(array);
  };
  return {matrix(0), matrix(1), matrix(2), matrix(3)};
}

bool is_list(handle value) { return PyList_Check(value.ptr()) || PyTuple_Check(value.ptr()); }

object update(const UpdateRule& rule, Index step, const UpdateObjects& objects,
              const UpdateNames& names) {
  Call call;
  const auto run = [&](std::span<UpdateBlock> blocks) {
    Index work = 0;
    for (const UpdateBlock& block : blocks) work += block.parameters.size();
    call.run(work, [&](Device& device) { checked::update(device, rule, step, blocks); });
    return py::none();
  };
  if (!is_list(objects[0])) {
    UpdateBlock block = read_block(call, objects, names);
    return run({&block, 1});
  }

  const std::size_t count = py::len(objects[0]);
  std::array<py::tuple, 4> lists;
  for (std::size_t i = 0; i < 4 && names[i]; ++i) {
    if (!is_list(objects[i]) || py::len(objects[i]) != count) {
      throw py::value_error(std::string(names[i]) + " must be a list of " + std::to_string(count) +
                            " arrays, as param is");
    }
    lists[i] = py::reinterpret_borrow<object>(objects[i]);
  }
  std::vector<UpdateBlock> blocks;
  blocks.reserve(count);
  for (std::size_t b = 0; b < count; ++b) {
    UpdateObjects own;
    for (std::size_t i = 0; i < 4 && names[i]; ++i) own[i] = PyTuple_GET_ITEM(lists[i].ptr(), b);
    blocks.push_back(read_block(call, own, names));
  }
  return blocks.empty() ? py::none() : run(blocks);
}

object sgd_update(handle param, handle grad, handle lr, handle velocity, handle momentum,
                  handle nesterov, handle weight_decay) {
  const UpdateRule rule{.tuning = {.lr = number(lr, "lr"),
                                   .momentum = number(momentum, "momentum"),
                                   .l2 = number(weight_decay, "weight_decay")},
                        .nesterov = flag(nesterov)};
  return update(rule, 1, {param, grad, velocity},
                {"param", "grad", velocity.is_none() ? nullptr : "velocity"});
}

object adam_update(handle param, handle grad, handle exp_avg, handle exp_avg_sq, handle step,
                   handle lr, handle beta1, handle beta2, handle eps, handle weight_decay) {
  const UpdateRule rule{.method = Method::adam,
                        .tuning = {.lr = number(lr, "lr")},
                        .beta1 = number(beta1, "each of betas"),
                        .beta2 = number(beta2, "each of betas"),
                        .eps = number(eps, "eps"),
                        .weight_decay = number(weight_decay, "weight_decay")};
  return update(rule, integer(step, "step"), {param, grad, exp_avg, exp_avg_sq},
                {"param", "grad", "exp_avg", "exp_avg_sq"});
}

}  // namespace

void bind_ops(py::module_& module) {
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(thrown);
    } catch (const checked::TypeError& error) {
      py::set_error(PyExc_TypeError, error.what());
    }
  });
  module.def("matmul", &matmul);
  module.def("linear", &linear);
  module.def("relu", &activate<Activation::relu>);
  module.def("sigmoid", &activate<Activation::sigmoid>);
  module.def("softmax", &softmax<false>);
  module.def("log_softmax", &softmax<true>);
  module.def("softmax_cross_entropy", &softmax_cross_entropy);
  module.def("linear_cross_entropy", &linear_cross_entropy);
  module.def("sigmoid_cross_entropy", &pointwise_loss<LossKind::sigmoid_cross_entropy>);
  module.def("squared_error", &pointwise_loss<LossKind::squared_error>);
  module.def("absolute_error", &pointwise_loss<LossKind::absolute_error>);
  module.def("sgd_update", &sgd_update);
  module.def("adam_update", &adam_update);
}

}  // namespace fastlin::bindings
