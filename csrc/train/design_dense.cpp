// Dense rows are standardised a tile at a time, on the data's device.
#include <algorithm>
#include <vector>

#include "core/dispatch.hpp"
#include "cpu/host.hpp"
#include "cpu/threads.hpp"
#include "train/cholesky.hpp"
#include "train/design.hpp"
#include "train/vectors.hpp"

namespace fastlin {
namespace {

class DenseDesign final : public Design {
 public:
  DenseDesign(Dataset& data, const Settings& settings)
      : Design(data, settings),
        device_(data.device()),
        item_(size_of(real_)),
        shift_(Buffer::copy_of(device_, settings.standardizer.shift, features_, item_)),
        scale_(Buffer::copy_of(device_, settings.standardizer.scale, features_, item_)) {
    with_float(real_, [&]<class T>() {
      const T one = 1;
      one_ = Buffer::copy_of(device_, &one, 1, item_);
    });
  }

  void gram(const Sample& sample, const Matrix& result, double* squares, Poll poll) override {
    prepare(sample, inputs(), cols());
    for_each_tile(
        sample, inputs(), poll, [&](Workspace& space, const Matrix& tile, const Matrix& weights) {
          const Matrix weighted = weigh(space, tile, weights);
          // Strips that start on the diagonal leave out most of the lower triangle.
          const Index strip = !device_.is_host() ? 1024 : inputs() < 512 ? 48 : 96;
          for (Index first = 0; first < inputs(); first += strip) {
            const Range rows{first, min(first + strip, inputs())}, rest{first, cols()};
            device_.matmul({tile.col_range(rows).transposed(), weighted.col_range(rest),
                            space.sums.row_range(rows).col_range(rest), true});
          }
          if (!targets_) return;
          const Matrix y = tile.col_range({inputs(), cols()});
          squared_error(y, zeroed(space.zeros, y.rows, y.cols), weights, {}, space.squares);
        });
    device_.download(result.data, total().data, result.size() * item_);
    mirror(result);
    total_squares(squares);
  }

  void product(const Sample& sample, const Matrix& v, const Matrix& cross, const Matrix& square,
               Poll poll) override {
    const Range upper{0, inputs()}, lower{inputs(), inputs() + v.cols};
    prepare(sample, lower.end, v.cols);
    for_each_product(
        sample, v, poll,
        [&](Workspace& space, const Matrix& tile, const Matrix& p, const Matrix& weights) {
          const Matrix a = tile.col_range(upper), weighted = weigh(space, p, weights);
          device_.matmul({a.transposed(), weighted, space.sums.row_range(upper), true});
          device_.matmul({p.transposed(), weighted, space.sums.row_range(lower), true});
        });
    const Matrix sums = total();
    device_.download(cross.data, sums.data, cross.size() * item_);
    device_.download(square.data, sums.row_range(lower).data, square.size() * item_);
  }

  void residuals(const Sample& sample, const Matrix& v, const Matrix& cross, double* squares,
                 Poll poll) override {
    prepare(sample, inputs(), targets_);
    for_each_product(
        sample, v, poll,
        [&](Workspace& space, const Matrix& tile, const Matrix& p, const Matrix& weights) {
          squared_error(p, tile.col_range({inputs(), cols()}), weights, p, space.squares);
          device_.matmul({tile.col_range({0, inputs()}).transposed(), p, space.sums, true});
        });
    device_.download(cross.data, total().data, cross.size() * item_);
    total_squares(squares);
  }

  void expand(Selection rows, const Matrix& result, Poll poll) override {
    Index done = 0;
    prepare({}, 0, 0);
    for_each_tile({rows}, 1, poll, [&](Workspace& space, const Matrix& a, const Matrix&) {
      const Matrix packed = take(space.product, a.rows, a.cols);
      device_.convert({a, packed});
      device_.download(result.row_range({done, done}).data, packed.data, packed.size() * item_);
      done += a.rows;
    });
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
  // One lane's memory.
  struct Workspace {
    Buffer tile, product, weighted, zeros, losses, squares, memory;
    Matrix sums;
  };

  Matrix take(Buffer& buffer, Index rows, Index cols) const {
    buffer.reserve(device_, rows * cols, item_);
    return Matrix::packed(buffer.data(), real_, rows, cols);
  }

  // For a buffer that is never written to.
  Matrix zeroed(Buffer& buffer, Index rows, Index cols) const {
    if (buffer.reserve(device_, rows * cols, item_)) device_.zero(buffer.data(), buffer.bytes());
    return Matrix::packed(buffer.data(), real_, rows, cols);
  }

  // Gives each lane zeroed sums of that shape. Large sums get one lane, whose kernels thread.
  void prepare(const Sample& sample, Index rows, Index width) {
    const bool shared = device_.is_host() && rows * width * item_ <= 4 << 20;
    const double cycles = sample.rows.count * (rows + 8.0) * (width + 8) * item_ / 64;
    const Index lanes =
        shared ? min<Index>(cpu::threads_for(cycles), 1 + sample.rows.count / 256) : 1;
    spaces_.resize(lanes);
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
    for (std::size_t lane = 1; lane < spaces_.size(); ++lane) {
      device_.convert({flat(spaces_[lane].sums), flat(spaces_[0].sums), true});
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

  // Calls body(workspace, tile of [A Y], its weights) on every lane. Each row meets `width`
  // columns.
  template <class Body>
  void for_each_tile(const Sample& sample, Index width, Poll poll, const Body& body) {
    const Index stride = cols() <= 32 ? cols() : (ceil_div(cols() * item_, 64) | 1) * 64 / item_;
    const Index tile_rows = device_.is_host()
                                ? std::clamp<Index>((128 << 10) / (stride * item_), 256, 1024)
                                : ceil_div(64 << 20, stride * item_);
    const double work = (cols() + 8.0) * (width + 16) * item_ / 4;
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
      device_.parallel(static_cast<int>(spaces_.size()), [&](const Lane& lane) {
        Workspace& space = spaces_[lane.index];
        const Range mine = lane.share(count);
        if (mine.size() == 0) return;
        const Index height = ceil_div(mine.size(), ceil_div(mine.size(), tile_rows));
        const Matrix tile = take(space.tile, height, stride).col_range({0, cols()});
        if (ones_)
          device_.convert(
              {{one_.data(), real_, height, 1, 0, 1}, tile.col_range({features_, features_ + 1})});
        for (Index first = mine.begin; first < mine.end; first += height) {
          const Range part{first, min(first + height, mine.end)};
          const Matrix a = tile.row_range({0, part.size()});
          load(examples, examples.rows.part(part), a);
          body(space, a, weights.row_range(part));
        }
      });
      poll();
    }
  }

  // Calls body(workspace, tile of [A Y], the same rows of A·V, their weights) on every lane.
  template <class Body>
  void for_each_product(const Sample& sample, const Matrix& v, Poll poll, const Body& body) {
    const Buffer stored = Buffer::copy_of(device_, v.data, v.size(), item_);
    const Matrix factors = Matrix::packed(stored.data(), real_, v.rows, v.cols);
    for_each_tile(sample, min(v.cols, inputs()), poll,
                  [&](Workspace& space, const Matrix& tile, const Matrix& weights) {
                    const Matrix p = take(space.product, tile.rows, v.cols);
                    device_.matmul({tile.col_range({0, inputs()}), factors, p});
                    body(space, tile, p, weights);
                  });
  }

  void load(const Examples& examples, Selection rows, const Matrix& a) const {
    device_.gather({examples.features.dense,
                    rows,
                    {shift_.data(), scale_.data()},
                    a.col_range({0, features_})});
    if (targets_)
      device_.gather({examples.targets.values, rows, {}, a.col_range({cols() - targets_, cols()})});
  }

  // Adds each column's Σ weight × (a - b)² to `sums`, and stores any `weighted` = weight × (a - b).
  void squared_error(const Matrix& a, const Matrix& b, const Matrix& weights,
                     const Matrix& weighted, Buffer& sums) const {
    device_.loss({.criterion = {LossKind::squared_error},
                  .outputs = a,
                  .targets = {.values = b, .weights = weights},
                  .rows = Selection::all(a.rows),
                  .gradient = weighted,
                  .gradient_scale = 0.5,
                  .sums = sums.data<double>()});
  }

  Matrix weigh(Workspace& space, const Matrix& rows, const Matrix& weights) const {
    if (!weights) return rows;
    if (space.losses.reserve(device_, rows.cols, sizeof(double)))
      device_.zero(space.losses.data(), space.losses.bytes());
    const Matrix weighted =
        take(space.weighted, rows.rows, rows.row_stride).col_range({0, rows.cols});
    squared_error(rows, zeroed(space.zeros, rows.rows, rows.cols), weights, weighted, space.losses);
    return weighted;
  }

  Device& device_;
  Index item_;
  Buffer shift_, scale_, one_, weights_;
  std::vector<Workspace> spaces_;
};

}  // namespace

std::unique_ptr<Design> Design::dense(Dataset& data, const Settings& settings) {
  return std::make_unique<DenseDesign>(data, settings);
}

void sample_outputs(const Model& model, Dataset& data, Selection rows, const Matrix& result,
                    Poll poll) {
  data.check(model, false);
  Device& device = data.device();
  const Index size = min(data.window(model), rows.count), item = size_of(model.real);
  const Buffer stored(device, device.is_host() ? 0 : size * result.cols, item);
  for (Index begin = 0; begin < rows.count; begin += size) {
    const Selection window = rows.window(begin, size);
    const Matrix part = result.row_range({begin, begin + window.count});
    Matrix outputs = part;
    if (!device.is_host()) outputs.data = stored.data();
    data.engine().run({.model = model, .examples = data.feed().open(window), .outputs = outputs});
    if (!device.is_host()) device.download(part.data, outputs.data, part.size() * item);
    poll();
  }
}

}  // namespace fastlin
