// Seeded random operands, each in a block of exactly its own size, and their comparison.
#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <memory_resource>
#include <vector>

#include "core/operations.hpp"

namespace fastlin::test {

void reseed(std::uint64_t seed);
double uniform(double low = -1, double high = 1);
Index below(Index bound);
inline bool coin() { return below(2); }
template <class T>
T pick(std::initializer_list<T> choices) {
  return choices.begin()[below(choices.size())];
}
// From 1 to `most`: mostly small, and often beside a multiple of a vector's width.
Index awkward(Index most);

inline DType any_real() { return pick({DType::float32, DType::float64}); }
inline DType any_float() {
  return pick({DType::float16, DType::bfloat16, DType::float32, DType::float64});
}
inline DType real_of(DType dtype) { return dtype == DType::float64 ? dtype : DType::float32; }

enum class Layout { packed, padded, reversed, transposed, stepped };
inline Layout any_rows() { return pick({Layout::packed, Layout::padded, Layout::reversed}); }
inline Layout any_layout() {
  return below(3) ? any_rows() : pick({Layout::transposed, Layout::stepped});
}

// All that a device reads comes from the default memory resource, which a GPU's tests replace.
template <class T>
std::shared_ptr<T> reachable(T value) {
  return std::allocate_shared<T>(std::pmr::polymorphic_allocator<T>(), value);
}

using Cells = std::function<double(Index row, Index col)>;

// A matrix that shares ownership of its memory. Until written, cells and the gaps between them
// have every bit set, which is a NaN.
class Array : public Matrix {
 public:
  Array() = default;
  Array(DType dtype, Index rows, Index cols, Layout layout = Layout::packed);

  double operator()(Index row, Index col = 0) const;
  void set(Index row, Index col, double value) const;
  const Array& fill(const Cells& cells) const;
  const Array& randomize(double low = -1, double high = 1) const;
  bool gaps_are_untouched() const;

 private:
  std::shared_ptr<std::pmr::vector<unsigned char>> memory_;
};

// The references' numbers: packed float64.
Array table(Index rows, Index cols, const Cells& cells);
Array zeros(Index rows, Index cols);
Array copy(const Array& array);

// Rows in order from some start, or drawn at random with repeats.
struct Rows {
  explicit Rows(Index available, Index count);
  Selection selection() const { return {order.empty() ? nullptr : order.data(), first, count}; }
  Index operator[](Index i) const { return selection()[i]; }

  std::pmr::vector<Index> order;
  Index first, count;
};

// Features of any type and layout, or sparse ones with unsorted columns and empty rows, or a
// table's; and perhaps a standardizer.
struct Inputs {
  static inline bool may_be_coded = false;  // only the host takes a table

  Inputs(DType real, Index rows, Index cols, bool sparse);
  Array standardized(const Rows& rows) const;

  Features features;
  Standardizer standardizer;
  Array dense, shift, scale, values, columns, offsets;

 private:
  void code_a_table(DType real);

  CodedRows coded_;
};

// Throws unless all cells agree, to the rounding of `actual`'s type at the scale of the largest
// expected one, or at `scale` if that is more. `precision` names a coarser type that came between.
void expect_close(const char* what, const Array& actual, const Array& expected, double scale = 0,
                  DType precision = DType::float64);
void expect(bool condition, const char* what);

}  // namespace fastlin::test
