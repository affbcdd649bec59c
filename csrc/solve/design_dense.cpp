// Dense rows are standardised a tile at a time, on the data's device.
#include <algorithm>
#include <vector>

#include "core/dispatch.hpp"
#include "cpu/host.hpp"
#include "cpu/threads.hpp"
#include "solve/cholesky.hpp"
#include "solve/design.hpp"
#include "solve/vectors.hpp"

namespace fastlin {
namespace {

class DenseDesign final : public Design {
 public:
  DenseDesign(Dataset& data, const Settings& settings)
      : Design(data, settings), device_(data.device()), item_(size_of(real_)) {
    with_float(real_, [&]<class T>() {
      const auto store = [&](const std::vector<double>& values) {
        const std::vector<T> rounded(values.begin(), values.end());
        return Buffer::copy_of(device_, rounded.data(), std::ssize(rounded), item_);
      };
      shift_ = store(settings.scaling.shift);
      scale_ = store(settings.scaling.scale);
      one_ = store({1});
    });
  }

  bool gains_from_float32() const override { return true; }

  void gram(const Sample& sample, const Matrix& result, double* squares, Poll poll) override {
    prepare(sample, inputs(), cols());
    for_each_tile(sample, cols(), poll, [&](Workspace& space, const Tile& tile) {
      const Matrix weighted = weigh(space, tile.a, tile.weights);
      // Blocks of columns that end on the diagonal leave out most of the lower triangle.
      const Index block = block_bytes(tile.a) / item_;
      for (Index first = 0; first < inputs(); first += block) {
        const Range cols{first, min(first + block, inputs())}, rows{0, cols.end};
        device_.matmul({tile.a.col_range(rows).transposed(), weighted.col_range(cols),
                        space.sums.row_range(rows).col_range(cols), true});
        if (spaces_.size() == 1) poll();  // one tile of very wide rows can take seconds
      }
      const Matrix cross = space.sums.col_range({inputs(), cols()});
      for_each_panel(space, tile, [&](Range rows, Range targets, const Matrix& y) {
        device_.matmul({weighted.row_range(rows).transposed(), y, cross.col_range(targets), true});
        squared_error(y, zeroed(space.zeros, y.rows, y.cols), tile.weights.row_range(rows), {},
                      space.squares.data<double>() + targets.begin);
      });
    });
    device_.download(result.data, total().data, result.size() * item_);
    mirror(result);
    total_squares(squares);
  }

  void product(const Sample& sample, const Matrix& v, const Matrix& cross, const Matrix& square,
               Poll poll) override {
    const Range upper{0, inputs()}, lower{inputs(), inputs() + v.cols};
    prepare(sample, lower.end, v.cols);
    const Buffer stored = Buffer::copy_of(device_, v.data, v.size(), item_);
    const Matrix factors = Matrix::packed(stored.data(), real_, v.rows, v.cols);
    for_each_tile(sample, v.cols, poll, [&](Workspace& space, const Tile& tile) {
      const Matrix p = take(space.product, tile.a.rows, v.cols);
      device_.matmul({tile.a, factors, p});
      const Matrix weighted = weigh(space, p, tile.weights);
      device_.matmul({tile.a.transposed(), weighted, space.sums.row_range(upper), true});
      device_.matmul({p.transposed(), weighted, space.sums.row_range(lower), true});
    });
    const Matrix sums = total();
    device_.download(cross.data, sums.data, cross.size() * item_);
    device_.download(square.data, sums.row_range(lower).data, square.size() * item_);
  }

  void residuals(const Sample& sample, const Matrix& v, const Matrix& cross, double* squares,
                 Poll poll) override {
    prepare(sample, inputs(), targets_);
    const Buffer stored = Buffer::copy_of(device_, v.data, v.size(), item_);
    const Matrix factors = Matrix::packed(stored.data(), real_, v.rows, v.cols);
    for_each_tile(sample, 2 * targets_, poll, [&](Workspace& space, const Tile& tile) {
      for_each_panel(space, tile, [&](Range rows, Range targets, const Matrix& y) {
        const Matrix a = tile.a.row_range(rows), r = take(space.product, y.rows, y.cols);
        device_.matmul({a, factors.col_range(targets), r});
        squared_error(r, y, tile.weights.row_range(rows), r,
                      space.squares.data<double>() + targets.begin);
        device_.matmul({a.transposed(), r, space.sums.col_range(targets), true});
      });
    });
    device_.download(cross.data, total().data, cross.size() * item_);
    total_squares(squares);
  }

  void expand(Selection rows, const Matrix& result, Poll poll) override {
    const Index size = min(data_.feed().capacity(), ceil_div(64 << 20, cols() * item_));
    for (Index begin = 0; begin < rows.count; begin += size) {
      const Examples examples = data_.feed().open(rows.window(begin, size));
      const Matrix part = result.row_range({begin, begin + examples.rows.count});
      const Matrix both = device_.is_host() ? part : take(staged_, part.rows, part.cols);
      fill_ones(both);
      load_features(examples, both);
      if (targets_) load_targets(examples, {0, targets_}, both.col_range({inputs(), cols()}));
      if (!device_.is_host()) device_.download(part.data, both.data, both.size() * item_);
      poll();
    }
  }

  void squared_norms(Selection rows, const Matrix& result, Poll poll) override {
    with_float(real_, [&]<class T>() {
      const Index size = min(rows.count, ceil_div(1 << 16, cols()));
      std::vector<T> values(size * cols());
      for (Index begin = 0; begin < rows.count; begin += size) {
        const Selection part = rows.window(begin, size);
        expand(part, Matrix::packed(values.data(), real_, part.count, cols()), poll);
        for (Index i = 0; i < part.count; ++i) {
          const T* row = &values[i * cols()];
          *result.at<T>(begin + i) = dot(row, row, cols());
        }
      }
    });
  }

 private:
  // One worker's memory.
  struct Workspace {
    Buffer tile, panel, product, weighted, zeros, losses, squares, memory;
    Matrix sums;
  };

  struct Tile {
    Examples examples;
    Matrix a, weights;
  };

  Matrix take_tile(Buffer& buffer, Index rows, Index cols, bool by_columns) const {
    if (by_columns)
      return take(buffer, cols, odd_lines(rows, real_)).col_range({0, rows}).transposed();
    return take(buffer, rows, cols <= 32 ? cols : odd_lines(cols, real_)).col_range({0, cols});
  }

  Matrix take(Buffer& buffer, Index rows, Index cols) const {
    buffer.reserve(device_, rows * cols, item_);
    return Matrix::packed(buffer.data(), real_, rows, cols);
  }

  // For a buffer that is never written to.
  Matrix zeroed(Buffer& buffer, Index rows, Index cols) const {
    if (buffer.reserve(device_, rows * cols, item_)) device_.zero(buffer.data(), buffer.bytes());
    return Matrix::packed(buffer.data(), real_, rows, cols);
  }

  // Gives each worker zeroed sums of that shape. Large sums get one worker, whose kernels thread.
  void prepare(const Sample& sample, Index rows, Index width) {
    const bool shared = device_.is_host() && rows * width * item_ <= 4 << 20;
    const double cycles = sample.rows.count * (rows + 8.0) * (width + 8) * item_ / 64;
    const Index workers =
        shared ? min<Index>(cpu::threads_for(cycles), 1 + sample.rows.count / 256) : 1;
    spaces_.resize(workers);
    for (Workspace& space : spaces_) {
      space.sums = take(space.memory, rows, width);
      device_.zero(space.sums.data, space.sums.size() * item_);
      space.squares.reserve(device_, max<Index>(targets_, 1), sizeof(double));
      device_.zero(space.squares.data(), space.squares.bytes());
    }
  }

  Matrix total() const {
    const auto flat = [&](const Matrix& sums) {
      return Matrix::packed(sums.data, real_, 1, sums.size());
    };
    for (std::size_t worker = 1; worker < spaces_.size(); ++worker) {
      device_.convert({flat(spaces_[worker].sums), flat(spaces_[0].sums), true});
    }
    return spaces_[0].sums;
  }

  void total_squares(double* squares) const {
    if (!targets_) return;
    std::vector<double> part(targets_);
    std::fill_n(squares, targets_, 0);
    for (const Workspace& space : spaces_) {
      device_.download(part.data(), space.squares.data(), targets_ * sizeof(double));
      add_scaled(squares, 1.0, part.data(), targets_);
    }
  }

  // Calls body(workspace, tile) on every worker. Each row meets `width` columns.
  template <class Body>
  void for_each_tile(const Sample& sample, Index width, Poll poll, const Body& body) {
    // Column-major X need not be turned, and short rows would leave most of each vector empty.
    const bool by_columns = device_.is_host() && !sample.rows.order && sample.rows.count > 16 &&
                            (inputs() <= 32 || data_.features().dense.row_stride == 1);
    const Index tile_rows = device_.is_host()
                                ? std::clamp<Index>((128 << 10) / (inputs() * item_), 256, 2048)
                                : ceil_div(64 << 20, cols() * item_);
    const double work = (inputs() + 8.0) * (width + 16) * item_ / 4;
    const Index size =
        min(data_.feed().capacity(), max(Index(device_.work_between_polls() / work), tile_rows));

    for (Index begin = 0; begin < sample.rows.count; begin += size) {
      const Examples examples = data_.feed().open(sample.rows.window(begin, size));
      const Index count = examples.rows.count;
      Matrix weights;
      if (sample.weights) {
        weights = take(weights_, count, 1);
        device_.upload(weights.data, sample.weights.row_range({begin, begin}).data, count * item_);
      }
      device_.parallel(static_cast<int>(spaces_.size()), [&](const Worker& worker) {
        Workspace& space = spaces_[worker.index];
        const Range mine = worker.share(count);
        if (mine.size() == 0) return;
        const Index height = ceil_div(mine.size(), ceil_div(mine.size(), tile_rows));
        const Matrix tile = take_tile(space.tile, height, inputs(), by_columns);
        fill_ones(tile);
        for (Index first = mine.begin; first < mine.end; first += height) {
          const Range part{first, min(first + height, mine.end)};
          const Matrix a = tile.row_range({0, part.size()});
          const Examples own = part_of(examples, part);
          load_features(own, a);
          body(space, {own, a, weights.row_range(part)});
        }
      });
      poll();
    }
  }

  // Calls body(rows of the tile, targets, that part of Y) on parts that stay in L2. The fewer the
  // inputs, the fewer rows pay for a trip through their sums, and the longer Y's rows can be.
  template <class Body>
  void for_each_panel(Workspace& space, const Tile& tile, const Body& body) const {
    if (!targets_) return;
    const Index count = tile.a.rows;
    const Index values = device_.is_host() ? cpu::available_threads() << 15 : count * targets_;
    const Index most = min(count, max(values / targets_, max<Index>(2 * inputs(), 64)));
    const Index height = ceil_div(count, ceil_div(count, most));
    const Index width = min(targets_, round_up(ceil_div(values, height), 32));
    const Matrix panel = take_tile(space.panel, height, width, false);
    for (Index top = 0; top < count; top += height) {
      for (Index left = 0; left < targets_; left += width) {
        const Range rows{top, min(top + height, count)}, targets{left, min(left + width, targets_)};
        const Matrix y = panel.row_range({0, rows.size()}).col_range({0, targets.size()});
        load_targets(part_of(tile.examples, rows), targets, y);
        body(rows, targets, y);
      }
    }
  }

  // The narrower a block of the Gram matrix, the less of it is wasted, but the slower its product.
  Index block_bytes(const Matrix& a) const {
    if (!device_.is_host()) return 1024 * item_;
    if (a.col_stride > 1 && a.cols < 100) return 64;
    return a.cols < 200 ? 128 : a.cols < 1024 ? 256 : 768;
  }

  static Examples part_of(const Examples& all, Range rows) {
    return {all.features, all.targets, all.rows.part(rows)};
  }

  void fill_ones(const Matrix& a) const {
    if (!ones_) return;
    device_.convert({{one_.data(), real_, a.rows, 1, 0, 1}, a.col_range({features_, inputs()})});
  }

  void load_features(const Examples& examples, const Matrix& a) const {
    device_.gather(
        {examples.features.dense, examples.rows, standardizer(0), a.col_range({0, features_})});
  }

  void load_targets(const Examples& examples, Range targets, const Matrix& y) const {
    device_.gather({examples.targets.values.col_range(targets), examples.rows,
                    standardizer(features_ + targets.begin), y});
  }

  Standardizer standardizer(Index first) const {
    return Standardizer{shift_.data(), scale_.data()}.from(first, real_);
  }

  // Adds each column's Σ weight × (a - b)² to `sums`, and stores any `weighted` = weight × (a - b).
  void squared_error(const Matrix& a, const Matrix& b, const Matrix& weights,
                     const Matrix& weighted, double* sums) const {
    device_.loss({.criterion = {LossKind::squared_error},
                  .outputs = a,
                  .targets = {.values = b, .weights = weights},
                  .rows = Selection::all(a.rows),
                  .gradient = weighted,
                  .gradient_scale = 0.5,
                  .sums = sums});
  }

  Matrix weigh(Workspace& space, const Matrix& rows, const Matrix& weights) const {
    if (!weights) return rows;
    const bool by_columns = rows.col_stride > 1;
    const Matrix weighted = take_tile(space.weighted, rows.rows, rows.cols, by_columns);
    if (by_columns) {  // to the transpose, the weights are a scale
      device_.gather({rows.transposed(),
                      Selection::all(rows.cols),
                      {zeroed(space.zeros, rows.rows, 1).data, weights.data},
                      weighted.transposed()});
      return weighted;
    }
    if (space.losses.reserve(device_, rows.cols, sizeof(double)))
      device_.zero(space.losses.data(), space.losses.bytes());
    squared_error(rows, zeroed(space.zeros, rows.rows, rows.cols), weights, weighted,
                  space.losses.data<double>());
    return weighted;
  }

  Device& device_;
  Index item_;
  Buffer shift_, scale_, one_, weights_, staged_;
  std::vector<Workspace> spaces_;
};

}  // namespace

std::unique_ptr<Design> Design::dense(Dataset& data, const Settings& settings) {
  return std::make_unique<DenseDesign>(data, settings);
}

}  // namespace fastlin
