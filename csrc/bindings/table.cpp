// A table's columns as rows of terms. fastlin/_inputs/table says what the terms are.
#include "cpu/table.hpp"

#include <bit>
#include <limits>
#include <utility>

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

// Two arrays in one block of memory, since only one block is kept for the next fit.
class HostPair {
 public:
  HostPair(Index first_bytes, Index second_bytes)
      : first_bytes_(round_up(first_bytes, 64)),
        block_(large_result(double(first_bytes_ + second_bytes))) {}

  py::array array(int which, DType dtype, py::array::ShapeContainer shape) const {
    if (!block_) return py::array(numpy_type(dtype), shape);
    return py::array(numpy_type(dtype), shape, block_->get_pointer<char>() + which * first_bytes_,
                     *block_);
  }

 private:
  Index first_bytes_;
  std::optional<py::capsule> block_;
};

py::object dense_rows(const cpu::Table& table, Index terms, DType real) {
  const Host out(real, table.rows, terms);
  {
    const WithoutGil released;
    table.write_dense(out.matrix);
  }
  return out.array;
}

py::object compressed_rows(const cpu::Table& table, Index terms, DType real) {
  const bool wide =
      3.0 * table.rows * table.columns.size() > std::numeric_limits<std::int32_t>::max();
  const DType index = wide ? DType::int64 : DType::int32;
  const py::array offsets(numpy_type(index), py::array::ShapeContainer{table.rows + 1});
  const Matrix starts = Matrix::packed(offsets.data(), index, table.rows + 1);
  Index entries;
  {
    const WithoutGil released;
    entries = table.count_entries(starts);
  }
  const HostPair memory(entries * size_of(real), entries * size_of(index));
  const py::array values = memory.array(0, real, {entries}),
                  indices = memory.array(1, index, {entries});
  {
    const WithoutGil released;
    table.write_sparse(starts, Matrix::packed(indices.data(), index, entries),
                       Matrix::packed(values.data(), real, entries));
  }
  return py::make_tuple(values, indices, offsets, terms);
}

// Coded rows cannot hold bins, and are larger than compressed rows if many numbers are zero.
bool suits_codes(const cpu::Table& table, DType real) {
  Index coded = 0, entries = 0;
  for (const TableColumn& column : table.columns) {
    if (column.knots.size() > 2) return false;
    coded += column.category ? 4 : size_of(real) * (1 + (column.gap_term >= 0));
    entries += column.category || column.keeps_zeros;
  }
  return coded <= entries * (size_of(real) + 4);
}

py::object coded_rows(const cpu::Table& table, Index terms, DType real) {
  std::vector<TableColumn> numbers, categories;
  std::vector<std::int32_t> places;
  const auto renumber = [&](std::int32_t& term) {
    places.push_back(std::exchange(term, std::int32_t(places.size())));
  };
  for (TableColumn column : table.columns) {
    if (!column.category) renumber(column.first_term);
    if (!column.category && column.gap_term >= 0) renumber(column.gap_term);
    column.keeps_zeros = true;
    (column.category ? categories : numbers).push_back(column);
  }
  const Index rows = table.rows, width = std::ssize(places), count = std::ssize(categories);
  const HostPair memory(rows * width * size_of(real), rows * count * 4);
  const py::array block = memory.array(0, real, {rows, width}),
                  codes = memory.array(1, DType::int32, {rows, count});
  {
    const WithoutGil released;
    cpu::Table{numbers, rows}.write_dense(Matrix::packed(block.data(), real, rows, width));
    cpu::Table{categories, rows}.write_codes(
        Matrix::packed(codes.data(), DType::int32, rows, count));
  }
  return py::make_tuple(block, codes, Packed<std::int32_t>(width, places.data()), terms);
}

py::tuple lower_table(py::handle cells, const py::dict& lookups, Index rows,
                      const Packed<std::int32_t>& layout, const Packed<double>& fills,
                      const Packed<double>& knots, Index terms, bool float64, bool dense) {
  const auto rules = layout.unchecked<2>();
  const bool is_matrix = py::isinstance<py::array>(cells);
  std::vector<TableColumn> columns;
  std::string findings(rules.shape(0), 0);
  for (Index j = 0; j < rules.shape(0); ++j) {
    TableColumn column = is_matrix ? cells_of(cells.cast<py::array>(), rows, j)
                                   : cells_of(cells[py::int_(j)].cast<py::array>(), rows);
    column.category = rules(j, 0) < 0;
    column.first_term = rules(j, 0);
    column.gap_term = rules(j, 1);
    column.knots = {knots.data() + rules(j, 2), knots.data() + rules(j, 3)};
    column.fill = fills.at(j);
    column.keeps_zeros = dense || (!column.category && cpu::has_few_zeros(column, rows));
    column.findings = reinterpret_cast<std::uint8_t*>(&findings[j]);
    columns.push_back(column);
  }
  std::vector<Packed<std::int32_t>> kept;
  for (const auto [j, lookup] : lookups) {
    const auto& array = kept.emplace_back(lookup.cast<Packed<std::int32_t>>());
    columns.at(j.cast<std::size_t>()).terms = {array.data(), std::size_t(array.size())};
  }
  const cpu::Table table{columns, rows};
  const DType real = real_type(float64);
  const auto lower = dense ? dense_rows : suits_codes(table, real) ? coded_rows : compressed_rows;
  const py::object lowered = lower(table, terms, real);
  return py::make_tuple(lowered, py::bytes(findings));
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
