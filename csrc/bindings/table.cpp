// A table's columns as rows of terms. fastlin/_inputs/table says what the terms are.
#include "cpu/table.hpp"

#include <bit>
#include <limits>

#include "bindings/host_arrays.hpp"
#include "bindings/large_results.hpp"

namespace fastlin::bindings {
namespace {

using cpu::TableColumn;

template <class T>
using Packed = py::array_t<T, py::array::c_style | py::array::forcecast>;

TableColumn::Cell cell_type(const py::dtype& dtype) {
  using enum TableColumn::Cell;
  const auto size = dtype.itemsize();
  if (dtype.kind() == 'f' && (size == 4 || size == 8)) return size == 4 ? float32 : float64;
  if (dtype.kind() == 'i') return size == 1 ? int8 : size == 2 ? int16 : size == 4 ? int32 : int64;
  if (size == 1) return uint8;
  throw py::type_error("a table's cells must be bytes, signed integers, float32 or float64");
}

// Column `at` of a matrix, or a vector.
TableColumn cells_of(const py::array& array, Index rows, Index at = 0) {
  if (array.shape(0) != rows) throw py::value_error("a table's columns differ in length");
  const char* first =
      static_cast<const char*>(array.ndim() == 2 && rows ? array.data(0, at) : array.data());
  return {first, array.strides(0), cell_type(array.dtype())};
}

// In memory of its own, or that many bytes into a block.
Host host_vector(DType dtype, Index size, const std::optional<py::capsule>& block = {},
                 Index bytes = 0) {
  const py::array::ShapeContainer shape{size};
  const py::array array =
      block ? py::array(numpy_type(dtype), shape, block->get_pointer<char>() + bytes, *block)
            : py::array(numpy_type(dtype), shape);
  return Host(array, dtype, size, 1, "");
}

py::tuple lower_table(py::handle cells, const py::dict& lookups, Index rows,
                      const Packed<std::int32_t>& layout, const Packed<double>& fills,
                      const Packed<double>& knots, Index terms, bool float64, bool dense) {
  const auto rules = layout.unchecked<2>();
  const bool is_matrix = py::isinstance<py::array>(cells);
  std::vector<TableColumn> columns;
  for (Index j = 0; j < rules.shape(0); ++j) {
    TableColumn column = is_matrix ? cells_of(cells.cast<py::array>(), rows, j)
                                   : cells_of(cells[py::int_(j)].cast<py::array>(), rows);
    column.category = rules(j, 0) < 0;
    column.first_term = rules(j, 0);
    column.gap_term = rules(j, 1);
    column.knots = {knots.data() + rules(j, 2), knots.data() + rules(j, 3)};
    column.fill = fills.at(j);
    column.keeps_zeros = dense || (!column.category && cpu::has_few_zeros(column, rows));
    columns.push_back(column);
  }
  std::vector<Packed<std::int32_t>> kept;
  for (const auto [j, lookup] : lookups) {
    const auto& array = kept.emplace_back(lookup.cast<Packed<std::int32_t>>());
    columns.at(j.cast<std::size_t>()).terms = {array.data(), std::size_t(array.size())};
  }
  std::string findings(columns.size(), 0);
  const cpu::Table table{columns, rows, reinterpret_cast<std::uint8_t*>(findings.data())};

  if (dense) {
    const Host out(real_type(float64), rows, terms);
    {
      const WithoutGil released;
      table.write_dense(out.matrix);
    }
    return py::make_tuple(out.array, py::bytes(findings));
  }
  const bool wide = 3.0 * rows * columns.size() > std::numeric_limits<std::int32_t>::max();
  const DType index = wide ? DType::int64 : DType::int32, real = real_type(float64);
  const Host offsets = host_vector(index, rows + 1);
  Index entries;
  {
    const WithoutGil released;
    entries = table.count_entries(offsets.matrix);
  }
  // One block for both, since only one is kept for the next fit.
  const Index value_bytes = round_up(entries * size_of(real), 64);
  const auto block = large_result(double(value_bytes + entries * size_of(index)));
  const Host values = host_vector(real, entries, block);
  const Host indices = host_vector(index, entries, block, value_bytes);
  {
    const WithoutGil released;
    table.write_sparse(offsets.matrix, indices.matrix, values.matrix);
  }
  return py::make_tuple(py::make_tuple(values.array, indices.array, offsets.array, terms),
                        py::bytes(findings));
}

// Readers of files mostly give equal cells the same object, so its address saves hashing it.
py::tuple factorize_objects(const py::array& objects) {
  if (objects.dtype().kind() != 'O') throw py::type_error("expected an array of objects");
  const auto cells = objects.unchecked<PyObject*, 1>();
  struct Known {
    py::object object;  // held, so that no other can take its address
    std::int32_t code;
  };
  std::vector<Known> recent(std::bit_ceil(std::size_t(min<Index>(cells.shape(0), 1024))));
  py::dict places;
  Packed<std::int32_t> codes(cells.shape(0));
  std::int32_t* code = codes.mutable_data();
  for (Index i = 0; i < cells.shape(0); ++i) {
    const py::handle cell = cells(i);
    Known& known = recent[reinterpret_cast<std::uintptr_t>(cell.ptr()) / 16 & (recent.size() - 1)];
    if (!known.object.is(cell)) {
      const py::int_ next(places.size());
      const py::handle place = PyDict_SetDefault(places.ptr(), cell.ptr(), next.ptr());
      if (!place) throw py::error_already_set();
      known = {py::reinterpret_borrow<py::object>(cell), place.cast<std::int32_t>()};
    }
    code[i] = known.code;
  }
  return py::make_tuple(codes, py::list(places));
}

std::optional<Host> weights_of(py::handle weights, Index rows) {
  if (weights.is_none()) return {};
  return Host(weights, DType::float64, rows, 1, "weights");
}

py::tuple tally_numbers(const py::array& cells, py::handle weights) {
  const Index rows = cells.shape(0);
  const TableColumn column = cells_of(cells, rows);
  const auto given = weights_of(weights, rows);
  cpu::NumberTally tally;
  {
    const WithoutGil released;
    tally = cpu::tally_numbers(column, rows, given ? given->matrix.at<double>() : nullptr);
  }
  return py::make_tuple(tally.weight, tally.gap_weight, tally.mean, tally.has_infinity);
}

py::array tally_codes(const py::array& codes, Index levels, py::handle weights) {
  const Index rows = codes.shape(0);
  const TableColumn column = cells_of(codes, rows);
  const auto given = weights_of(weights, rows);
  std::vector<double> totals(levels + 1);
  {
    const WithoutGil released;
    cpu::tally_codes(column, rows, given ? given->matrix.at<double>() : nullptr, totals);
  }
  return Packed<double>(totals.size(), totals.data());
}

}  // namespace

void bind_table(py::module_& module) {
  module.def("lower_table", lower_table);
  module.def("factorize_objects", factorize_objects);
  module.def("tally_numbers", tally_numbers);
  module.def("tally_codes", tally_codes);
}

}  // namespace fastlin::bindings
