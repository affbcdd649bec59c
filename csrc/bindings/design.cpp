// The products and factors that the algebra in Python builds on.
#include "solve/design.hpp"

#include "bindings/host_arrays.hpp"
#include "core/dispatch.hpp"
#include "solve/cholesky.hpp"
#include "solve/samples.hpp"

namespace fastlin::bindings {
namespace {

class BoundDesign {
 public:
  BoundDesign(BoundDataset& data, py::handle shift, py::handle scale, bool float64, bool ones,
              bool targets)
      : data_(data.get()), real_(real_type(float64)) {
    const Index cols = data_.features().cols() + (targets ? data_.targets().values.cols : 0);
    const Scaling scaling{vector_of(shift, cols, "shift"), vector_of(scale, cols, "scale")};
    design_ = Design::of(data_, {real_, scaling, ones, targets});
  }

  bool gains_from_float32() const { return design_->gains_from_float32(); }

  py::tuple gram(double share, py::handle weights) {
    const Host result(real_, design_->inputs(), design_->cols());
    std::vector<double> squares(design_->targets());
    const auto add_up = [&](const Sample& sample) {
      design_->gram(sample, result.matrix, squares.data(), SignalPoll{});
    };
    if (weights.is_none()) {
      with_own_weights(share, add_up);
    } else {
      const Host given(weights, real_, data_.rows().count, 1, "weights");
      const WithoutGil released;
      add_up({data_.rows(), given.matrix});
    }
    return py::make_tuple(result.array, adopt(std::move(squares)));
  }

  py::tuple product(py::array factors) {
    const Index inputs = design_->inputs(), width = factors.shape(1);
    const Host v(factors, real_, inputs, width, "V");
    const Host cross(real_, inputs, width), square(real_, width, width);
    with_own_weights(1, [&](const Sample& sample) {
      design_->product(sample, v.matrix, cross.matrix, square.matrix, SignalPoll{});
    });
    return py::make_tuple(cross.array, square.array);
  }

  py::tuple residuals(py::array factors) {
    const Index inputs = design_->inputs(), targets = design_->targets();
    const Host v(factors, real_, inputs, targets, "V"), cross(real_, inputs, targets);
    std::vector<double> squares(targets);
    with_own_weights(1, [&](const Sample& sample) {
      design_->residuals(sample, v.matrix, cross.matrix, squares.data(), SignalPoll{});
    });
    return py::make_tuple(cross.array, adopt(std::move(squares)));
  }

  py::tuple expand() {
    const Host result(real_, data_.rows().count, design_->cols());
    {
      const WithoutGil released;
      design_->expand(data_.rows(), result.matrix, SignalPoll{});
    }
    return py::make_tuple(result.array, adopt(weights_of<double>(data_, data_.rows())));
  }

 private:
  void with_own_weights(double share, FunctionRef<const Sample&> body) {
    const WithoutGil released;
    const RowSample sample(data_.rows(), share);
    if (!data_.targets().weights && sample.stands_for() == 1) return body({sample.rows()});
    with_float(real_, [&]<class T>() {
      const std::vector<T> weights = weights_of<T>(data_, sample.rows(), sample.stands_for());
      body({sample.rows(), Matrix::packed(weights.data(), real_, sample.size())});
    });
  }

  Dataset& data_;
  DType real_;
  std::unique_ptr<Design> design_;
};

py::array gram_of_rows(py::array rows) {
  const Host z(rows, DType::float64, rows.shape(0), rows.shape(1), "the rows");
  const Host result(DType::float64, z.matrix.rows, z.matrix.rows);
  {
    const WithoutGil released;
    row_gram(z.matrix, result.matrix, SignalPoll{});
  }
  return result.array;
}

double solve_positive(py::array matrix, py::array rows, bool factored) {
  const Index n = matrix.shape(0);
  const Host a = Host::in_place(matrix, DType::float64, n, n, "the matrix");
  const Host b = Host::in_place(rows, DType::float64, rows.shape(0), n, "the right-hand sides");
  const WithoutGil released;
  const double least_ratio = factored ? 1 : cholesky(a.matrix, SignalPoll{});
  cholesky_solve(a.matrix, b.matrix);
  return least_ratio;
}

py::array sample_rows(Index count, double share) {
  const RowSample sample(Selection::all(count), share);
  std::vector<Index> rows(sample.size());
  for (Index i = 0; i < sample.size(); ++i) rows[i] = sample.rows()[i];
  return adopt(std::move(rows));
}

}  // namespace

void bind_design(py::module_& module) {
  using namespace py::literals;
  module.def("sample_rows", sample_rows);
  module.def("row_gram", gram_of_rows);
  module.def("solve_positive", solve_positive, "matrix"_a, "rows"_a, py::kw_only(),
             "factored"_a = false);
  py::class_<BoundDesign>(module, "Design")
      .def(py::init<BoundDataset&, py::handle, py::handle, bool, bool, bool>(),
           py::keep_alive<1, 2>(), "data"_a, "shift"_a, "scale"_a, py::kw_only(), "float64"_a,
           "ones"_a, "targets"_a = false)
      .def_property_readonly("gains_from_float32", &BoundDesign::gains_from_float32)
      .def("gram", &BoundDesign::gram, py::kw_only(), "share"_a = 1.0, "weights"_a = py::none())
      .def("product", &BoundDesign::product)
      .def("residuals", &BoundDesign::residuals)
      .def("expand", &BoundDesign::expand);
}

}  // namespace fastlin::bindings
