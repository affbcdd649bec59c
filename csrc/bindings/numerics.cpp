// What fastlin._solve builds on. fastlin/_core.pyi describes it.
#include <pybind11/stl.h>

#include <cstring>

#include "bindings/host_arrays.hpp"
#include "core/dispatch.hpp"
#include "core/summary.hpp"
#include "engine/statistics.hpp"
#include "solve/cholesky.hpp"
#include "solve/compaction.hpp"
#include "solve/design.hpp"
#include "solve/lbfgs.hpp"

namespace fastlin::bindings {
namespace {

using namespace py::literals;

// Some of a data set's rows, named by their positions in it; None names them all.
class Chosen {
 public:
  Chosen(const Dataset& data, py::handle positions) : rows_(data.rows()) {
    if (positions.is_none()) return;
    const py::array array = packed_array(positions, DType::int64);
    const Index* first = static_cast<const Index*>(array.data());
    order_.assign(first, first + array.size());
    for (Index& row : order_) {
      if (row < 0 || row >= rows_.count) throw py::index_error("the data has no such row");
      row = rows_[row];
    }
    rows_ = {order_.data(), 0, std::ssize(order_)};
  }
  Chosen(const Chosen&) = delete;

  Selection rows() const { return rows_; }

 private:
  Selection rows_;
  std::vector<Index> order_;
};

py::array column_statistics(BoundDataset& data) {
  const Host table(DType::float64, ColumnStatistics::kRows, data.get().features().cols());
  {
    const WithoutGil released;
    summarize_columns(data.get(), table.matrix, SignalPoll{});
  }
  return table.array;
}

py::array merge_statistics(py::handle first, py::handle second) {
  const Index cols = packed_array(first, DType::float64).size() / ColumnStatistics::kRows;
  const Host merged(first.attr("copy")(), DType::float64, ColumnStatistics::kRows, cols, "a table");
  const Host more(second, DType::float64, ColumnStatistics::kRows, cols, "the other table");
  for (Index j = 0; j < cols; ++j) merge_into(merged.matrix, j, summary_of(more.matrix, j));
  return merged.array;
}

py::dict network_settings(const BoundNetwork& bound) {
  constexpr const char* kActivations[] = {"identity", "relu", "tanh", "sigmoid"};
  const Model& model = bound.network.model();
  const auto vector = [&](const void* stored) -> py::object {
    if (!stored) return py::none();
    py::array values(numpy_type(model.real), py::array::ShapeContainer{model.inputs()});
    bound.network.device().download(values.mutable_data(), stored, values.nbytes());
    return values;
  };
  return py::dict(
      "widths"_a = std::vector<Index>(model.widths, model.widths + model.layers + 1),
      "float64"_a = model.real == DType::float64, "device"_a = bound.ordinal,
      "loss"_a = model.criterion.traits().name, "loss_parameter"_a = model.criterion.parameter,
      "members"_a = model.criterion.members, "bias"_a = model.bias,
      "activation"_a = kActivations[static_cast<int>(model.activation)], "tf32"_a = model.tf32,
      "shift"_a = vector(model.standardizer.shift), "scale"_a = vector(model.standardizer.scale));
}

py::tuple storage(BoundDataset& data) {
  const Features& x = data.get().features();
  const double stored = x.sparse ? double(x.sparse.nonzeros) / max<Index>(x.rows(), 1) : x.cols();
  return py::make_tuple(bool(x.sparse), stored);
}

template <Matrix Targets::* kind>
py::object take_targets(BoundDataset& data, py::handle positions) {
  const Matrix& all = data.get().targets().*kind;
  if (!all) return py::none();
  const Chosen chosen(data.get(), positions);
  const Host result(all.dtype, chosen.rows().count, all.cols);
  if (!chosen.rows().order) {
    std::memcpy(result.matrix.data, all.data, result.array.nbytes());
    return result.array;
  }
  with_index(size_of(all.dtype) == 8 ? DType::int64 : DType::int32, [&]<class Word>() {
    for (Index i = 0; i < result.matrix.rows; ++i) {
      for (Index k = 0; k < all.cols; ++k) {
        std::memcpy(result.matrix.at<Word>(i, k), all.at<Word>(chosen.rows()[i], k), sizeof(Word));
      }
    }
  });
  return result.array;
}

// An array that takes over the vector's memory.
template <class T>
py::array adopt(std::vector<T>& values) {
  auto* kept = new std::vector<T>(std::move(values));
  const py::capsule owner(kept, [](void* p) { delete static_cast<std::vector<T>*>(p); });
  return py::array_t<T>(std::ssize(*kept), kept->data(), owner);
}

py::object compact(BoundDataset& data, py::handle scale) {
  std::optional<Host> scales;
  if (!scale.is_none())
    scales.emplace(scale, DType::float64, data.get().features().cols(), 1, "scale");
  auto found = compact_columns(data.get(), scales ? scales->matrix.at<double>() : nullptr);
  if (!found) return py::none();
  return py::make_tuple(py::make_tuple(adopt(found->values), adopt(found->columns),
                                       adopt(found->offsets), found->cols),
                        adopt(found->kept), adopt(found->targets), adopt(found->factors));
}

py::array columns_of(BoundDataset& data, py::handle positions) {
  const py::array columns = packed_array(positions, DType::int64);
  const Host result(data.get().real(), data.get().rows().count, columns.size());
  const std::span chosen(static_cast<const Index*>(columns.data()), columns.size());
  {
    const WithoutGil released;
    take_columns(data.get(), chosen, result.matrix);
  }
  return result.array;
}

py::array take_outputs(const BoundNetwork& bound, BoundDataset& data, py::handle positions) {
  bound.check_device(data);
  const Model& model = bound.network.model();
  const Chosen chosen(data.get(), positions);
  const Host result(model.real, chosen.rows().count, model.outputs());
  {
    const WithoutGil released;
    sample_outputs(model, data.get(), chosen.rows(), result.matrix, SignalPoll{});
  }
  return result.array;
}

class BoundDesign {
 public:
  BoundDesign(BoundDataset& data, py::handle shift, py::handle scale, bool float64, bool ones,
              bool targets)
      : data_(data.get()), real_(real_type(float64)) {
    const Index cols = data_.features().cols() + (targets ? data_.targets().values.cols : 0);
    const Host shifts(shift, real_, cols, 1, "shift"), scales(scale, real_, cols, 1, "scale");
    const auto make = data_.features().sparse ? Design::sparse : Design::dense;
    design_ = make(data_, {real_, {shifts.matrix.data, scales.matrix.data}, ones, targets});
  }

  py::array gram(py::array out, py::handle positions, py::handle weights) {
    const Host result = Host::in_place(out, real_, design_->inputs(), design_->cols(), "out");
    py::array_t<double> squares(design_->targets());
    run(positions, weights, [&, sums = squares.mutable_data()](const Sample& sample) {
      design_->gram(sample, result.matrix, sums, SignalPoll{});
    });
    return squares;
  }

  py::tuple product(py::array factors, py::handle positions, py::handle weights) {
    const Index inputs = design_->inputs(), width = factors.shape(1);
    const Host v(factors, real_, inputs, width, "V");
    const Host cross(real_, inputs, width), square(real_, width, width);
    run(positions, weights, [&](const Sample& sample) {
      design_->product(sample, v.matrix, cross.matrix, square.matrix, SignalPoll{});
    });
    return py::make_tuple(cross.array, square.array);
  }

  py::tuple residuals(py::array factors, py::handle positions, py::handle weights) {
    const Index inputs = design_->inputs(), targets = design_->targets();
    const Host v(factors, real_, inputs, targets, "V"), cross(real_, inputs, targets);
    py::array_t<double> squares(targets);
    run(positions, weights, [&, sums = squares.mutable_data()](const Sample& sample) {
      design_->residuals(sample, v.matrix, cross.matrix, sums, SignalPoll{});
    });
    return py::make_tuple(cross.array, squares);
  }

  template <auto method>
  py::array for_rows(py::handle positions, Index cols) {
    const Chosen chosen(data_, positions);
    const Host result(real_, chosen.rows().count, cols);
    {
      const WithoutGil released;
      (*design_.*method)(chosen.rows(), result.matrix, SignalPoll{});
    }
    return result.array;
  }
  py::array expand(py::handle positions) {
    return for_rows<&Design::expand>(positions, design_->cols());
  }
  py::array squared_norms(py::handle positions) {
    return for_rows<&Design::squared_norms>(positions, 1);
  }

 private:
  void run(py::handle positions, py::handle weights, FunctionRef<const Sample&> body) {
    const Chosen chosen(data_, positions);
    std::optional<Host> factors;
    if (!weights.is_none()) factors.emplace(weights, real_, chosen.rows().count, 1, "weights");
    const WithoutGil released;
    body({chosen.rows(), factors ? factors->matrix : Matrix{}});
  }

  Dataset& data_;
  DType real_;
  std::unique_ptr<Design> design_;
};

double solve_positive(py::array matrix, py::array rows, bool factored) {
  const Index n = matrix.shape(0);
  const Host a = Host::in_place(matrix, DType::float64, n, n, "the matrix");
  const Host b = Host::in_place(rows, DType::float64, rows.shape(0), n, "the right-hand sides");
  const WithoutGil released;
  const double least_ratio = factored ? 1 : cholesky(a.matrix, SignalPoll{});
  cholesky_solve(a.matrix, b.matrix);
  return least_ratio;
}

class BoundLbfgs {
 public:
  BoundLbfgs(BoundNetwork& bound, BoundDataset& data, double loss_scale, py::handle l2,
             py::handle l1, Index memory, double budget, std::tuple<int, int, py::object> ranks)
      : model_(bound.network.model()), all_reduce_(std::get<2>(ranks)) {
    bound.check_device(data);
    const Host ridge = per_parameter(l2, "l2"), lasso = per_parameter(l1.is_none() ? l2 : l1, "l1");
    const auto all_reduce = [this](const Matrix& values) {
      const py::gil_scoped_acquire gil;
      all_reduce_(
          py::array(numpy_type(values.dtype), {values.size()}, {}, values.data, py::none()));
    };
    const Lbfgs::Settings settings{loss_scale,
                                   ridge.matrix.data,
                                   l1.is_none() ? nullptr : lasso.matrix.data,
                                   memory,
                                   budget,
                                   {std::get<0>(ranks), std::get<1>(ranks), all_reduce}};
    const WithoutGil released;
    lbfgs_ = Lbfgs::make(bound.network, data.get(), settings, SignalPoll{});
  }

  double objective() const { return lbfgs_->objective(); }
  std::pair<double, double> slack() const { return lbfgs_->slack(); }
  py::array loss_sums() const {
    return py::array_t<double>(std::ssize(lbfgs_->loss_sums()), lbfgs_->loss_sums().data());
  }

  void use_diagonal(py::handle diagonal) {
    const Host values = per_parameter(diagonal, "the diagonal");
    lbfgs_->use_diagonal(values.matrix.data);
    hessian_ = values.array;
  }

  void use_blocks(py::array blocks, bool centred) {
    const Index count = blocks.shape(0), n = model_.inputs() + model_.bias;
    if (model_.layers > 1 || (count != 1 && count != model_.outputs())) {
      throw py::value_error("a linear model takes one block, or one for each output");
    }
    const Host values = Host::in_place(blocks, model_.real, count * n, n, "the blocks");
    hessian_ = values.array;
    const WithoutGil released;
    lbfgs_->use_blocks(values.matrix.data, count, centred, SignalPoll{});
  }

  std::tuple<double, double, Index> iterate() {
    const WithoutGil released;
    const auto [length, decrement, evaluations] = lbfgs_->iterate(SignalPoll{});
    return {length, decrement, evaluations};
  }

 private:
  Host per_parameter(py::handle values, const char* name) const {
    return {values, model_.real, model_.parameter_count(), 1, name};
  }

  const Model& model_;
  py::object all_reduce_, hessian_;
  std::unique_ptr<Lbfgs> lbfgs_;
};

}  // namespace

void bind_numerics(py::module_& module) {
  module.def("column_statistics", column_statistics);
  module.def("merge_statistics", merge_statistics);
  module.def("network_settings", network_settings);
  module.def("storage", storage);
  module.def("compact_columns", compact);
  module.def("repeats_entries",
             [](BoundDataset& data) { return repeats_entries(data.get().features().sparse); });
  module.def("take_labels", take_targets<&Targets::labels>);
  module.def("take_weights", take_targets<&Targets::weights>);
  module.def("take_values", take_targets<&Targets::values>);
  module.def("take_columns", columns_of);
  module.def("take_outputs", take_outputs);
  module.def("solve_positive", solve_positive, "matrix"_a, "rows"_a, py::kw_only(),
             "factored"_a = false);
  py::class_<BoundDesign>(module, "Design")
      .def(py::init<BoundDataset&, py::handle, py::handle, bool, bool, bool>(),
           py::keep_alive<1, 2>(), "data"_a, "shift"_a, "scale"_a, py::kw_only(), "float64"_a,
           "ones"_a, "targets"_a = false)
      .def("gram", &BoundDesign::gram)
      .def("product", &BoundDesign::product)
      .def("residuals", &BoundDesign::residuals)
      .def("expand", &BoundDesign::expand)
      .def("squared_norms", &BoundDesign::squared_norms);
  py::class_<BoundLbfgs>(module, "Lbfgs")
      .def(py::init<BoundNetwork&, BoundDataset&, double, py::handle, py::handle, Index, double,
                    std::tuple<int, int, py::object>>(),
           py::keep_alive<1, 2>(), py::keep_alive<1, 3>(), "network"_a, "data"_a, py::kw_only(),
           "loss_scale"_a, "l2"_a, "l1"_a, "memory"_a, "budget"_a, "ranks"_a)
      .def_property_readonly("objective", &BoundLbfgs::objective)
      .def("slack", &BoundLbfgs::slack)
      .def_property_readonly("loss_sums", &BoundLbfgs::loss_sums)
      .def("use_diagonal", &BoundLbfgs::use_diagonal)
      .def("use_blocks", &BoundLbfgs::use_blocks, "blocks"_a, py::kw_only(), "centred"_a)
      .def("iterate", &BoundLbfgs::iterate);
}

}  // namespace fastlin::bindings
