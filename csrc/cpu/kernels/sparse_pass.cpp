// A linear model on sparse rows. Each tile is fetched once for its outputs, loss and gradient.
#include "core/dispatch.hpp"
#include "cpu/kernels/copy.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/row_factors.hpp"
#include "cpu/kernels/spans.hpp"
#include "cpu/kernels/sparse.hpp"
#include "cpu/threads.hpp"

namespace fastlin::cpu::FASTLIN_ISA {
namespace {

// Whether the rows rise with few gaps, as a fold's do, so that reading them is nearly a stream.
bool are_close(Selection rows) {
  if (!rows.order || rows.count == 0) return true;
  const Index span = rows[rows.count - 1] - rows[0];
  return span >= 0 && span < 2 * rows.count;
}

template <class T>
class Evaluation {
 public:
  explicit Evaluation(const Pass& pass)
      : pass_(pass),
        inputs_(pass.model.inputs()),
        width_(pass.model.outputs()),
        stride_(width_ == 1 ? 1 : round_up(width_, kWidth<T>)),
        parameters_(pass.model.block(pass.model.parameters, 0)),
        x_(pass.examples.features.sparse, kDType<T>, pass.model.standardizer, scratch_),
        common_(Sparse<T>::common_outputs(x_.offset(), inputs_, parameters_, scratch_)) {
    // With many more entries than weights, it is cheaper to scale the weights and their gradient
    // than the entries, which can then be read where they are.
    const SparseMatrix& x = pass.examples.features.sparse;
    const double entries = static_cast<double>(x.nonzeros) / x.rows * pass.examples.rows.count;
    const double weights = !pass.model.standardizer ? 0
                           : width_ == 1            ? inputs_ / 4
                                                    : 4 * inputs_ * stride_ / kWidth<T>;
    in_place_ = are_close(pass.examples.rows.window(0, kSparseTileRows)) && x_.only_scales() &&
                entries > weights;
    if (in_place_) scale_ = static_cast<const T*>(pass.model.standardizer.scale);
  }

  void predict() const {
    const Selection rows = pass_.examples.rows;
    const double cycles = Sparse<T>::cycles(pass_.examples.features.sparse, rows.count, width_);
    parallel_for(rows.count, 1, cycles, [&](Range mine) {
      Scratch scratch;
      const Matrix weights = scaled_weights(scratch);
      for_chunks(mine, kSparseTileRows, [&](Range part) {
        with_tile(rows.part(part), [&](const auto& tile) {
          Sparse<T>::multiply(tile, weights, common_, pass_.outputs.row_range(part));
        });
      });
    });
  }

  void evaluate() {
    const double cycles =
        2 * Sparse<T>::cycles(pass_.examples.features.sparse, pass_.examples.rows.count, width_);
    // A worker pays for clearing and adding up a gradient of its own.
    const double worthwhile =
        pass_.gradient ? 1 + cycles / (2.0 * inputs_ * stride_ / kWidth<T>) : cycles;
    const int threads = static_cast<int>(min<double>(threads_for(cycles), worthwhile));
    parts_ = scratch_.take<Part>(threads);
    run_team(threads, [&](const Worker& worker) {
      Scratch scratch;
      parts_[worker.index] =
          visit(pass_.examples.rows.part(worker.share(pass_.examples.rows.count)), scratch);
      worker.wait();
      collect(worker, scratch);
      worker.wait();  // the others may still be reading this worker's part
    });
  }

 private:
  // What one worker's rows add up to.
  struct Part {
    double* losses;
    Matrix scattered;
    T* totals;
  };

  Matrix zeros(Index rows, Scratch& scratch) const {
    return {scratch.zeros<T>(rows * stride_), kDType<T>, rows, width_, stride_, 1};
  }

  Matrix scaled_weights(Scratch& scratch) const {
    const Matrix weights = parameters_.row_range({0, inputs_});
    if (!scale_) return weights;
    const Matrix scaled =
        Matrix::packed(scratch.take<T>(weights.size()), kDType<T>, inputs_, width_);
    scale_rows(scale_, weights, scaled);
    return scaled;
  }

  Part visit(Selection rows, Scratch& scratch) const {
    const Index height = pass_.gradient ? parameters_.rows : 0;
    const Part part{scratch.zeros<double>(pass_.model.terms()), zeros(height, scratch),
                    scratch.zeros<T>(width_)};
    const Matrix deltas = zeros(min(kSparseTileRows, rows.count), scratch);
    const Matrix weights = scaled_weights(scratch);

    // Rounding builds up in a long sum, the more so if the rows are sorted by label. So the tiles
    // are added up in runs, each long enough to pay for a trip through the gradient.
    const SparseMatrix& x = pass_.examples.features.sparse;
    const double paying = 8.0 * inputs_ * x.rows / max<Index>(x.nonzeros, 1);
    const Index run = round_up(static_cast<Index>(min(max(paying, 512.0), 1e15)), kSparseTileRows);
    const Matrix recent = rows.count > run ? zeros(height, scratch) : part.scattered;

    for (Index begin = 0; begin < rows.count; begin += kSparseTileRows) {
      const Selection window = rows.window(begin, kSparseTileRows);
      const Matrix outputs = deltas.row_range({0, window.count});
      prefetch_targets(window);
      with_tile(window, [&](const auto& tile) {
        Sparse<T>::multiply(tile, weights, common_, outputs);
        loss({.criterion = pass_.model.criterion,
              .outputs = outputs,
              .targets = pass_.examples.targets,
              .rows = window,
              .gradient = pass_.gradient ? outputs : Matrix{},
              .gradient_scale = pass_.loss_scale,
              .sums = part.losses});
        if (!pass_.gradient) return;
        Sparse<T>::add_rows(outputs, part.totals);
        Sparse<T>::scatter(tile, outputs, recent, {0, height});
      });

      const Index done = begin + window.count;
      if (rows.count > run && (done % run == 0 || done == rows.count)) {
        copy<T>(flat(recent), flat(part.scattered), true);
        __builtin_memset(recent.data, 0, height * stride_ * sizeof(T));
      }
    }
    return part;
  }

  // The loss reads them in short bursts, too far apart for the hardware to follow.
  FASTLIN_INLINE void prefetch_targets(Selection rows) const {
    const Targets& targets = pass_.examples.targets;
    if (!are_close(rows)) return;
    const Range span{rows[0], rows[rows.count - 1] + 1};
    for (const Matrix* part :
         {&targets.labels, &targets.values, &targets.weights, &targets.offsets}) {
      if (*part && part->cols == 1)
        prefetch_to_l2(part->row_range(span).data, span.size() * size_of(part->dtype));
    }
  }

  template <class Body>
  void with_tile(Selection rows, const Body& body) const {
    Scratch staged;
    if (!in_place_) return body(Sparse<T>::stage(x_, rows, staged));
    const SparseMatrix& x = pass_.examples.features.sparse;
    if (x.coded) return body(x_.coded(rows));
    with_index(x.index_type, [&]<class I>() {
      const SparseTile<T, I> all = compressed_rows<T, I>(x);
      const I* const offsets = all.starts;
      SparseTile<T, I> tile{rows.count, offsets + rows[0], all.columns, all.values};
      I starts[kSparseTileRows], ends[kSparseTileRows];
      if (rows.order) {
        for (Index i = 0; i < rows.count; ++i)
          starts[i] = offsets[rows[i]], ends[i] = offsets[rows[i] + 1];
        tile.starts = starts, tile.ends = ends;
      }
      body(tile);
    });
  }

  void collect(const Worker& worker, Scratch& scratch) const {
    for (int l = 0; worker.index == 0 && l < worker.count; ++l) {
      for (Index t = 0; t < pass_.model.terms(); ++t) pass_.loss_sums[t] += parts_[l].losses[t];
    }
    if (!pass_.gradient) return;
    const Matrix gradient = pass_.model.block(pass_.gradient, 0);
    const Range owned = worker.share(gradient.rows, kCacheLine);
    T* totals = scratch.zeros<T>(width_);
    for (int l = 0; l < worker.count; ++l) {
      for (Index k = 0; k < width_; ++k) totals[k] += parts_[l].totals[k];
      const Matrix from = parts_[l].scattered.row_range(owned), to = gradient.row_range(owned);
      stride_ == width_ ? copy<T>(flat(from), flat(to), l > 0) : copy<T>(from, to, l > 0);
    }
    const Matrix weights = gradient.row_range({min(owned.begin, inputs_), min(owned.end, inputs_)});
    if (scale_) scale_rows(scale_ + owned.begin, weights, weights);
    Sparse<T>::complete(x_.offset(), inputs_, totals, gradient, owned);
  }

  static Matrix flat(const Matrix& matrix) {
    return Matrix::packed(matrix.data, matrix.dtype, 1, matrix.rows * matrix.row_stride);
  }

  const Pass& pass_;
  Index inputs_, width_, stride_;
  Matrix parameters_;
  Scratch scratch_;
  SparseRows<T> x_;
  const T* common_;
  bool in_place_;
  const T* scale_ = nullptr;  // what reading in place leaves to be applied
  Part* parts_ = nullptr;
};

}  // namespace

bool sparse_pass(const Pass& pass) {
  const Model& model = pass.model;
  const SparseMatrix& x = pass.examples.features.sparse;
  if (!x || model.layers != 1) return false;
  return with_float(model.real, [&]<class T>() {
    if (pass.goal == Pass::Goal::descend) return sparse_descent<T>(pass);
    Evaluation<T> evaluation(pass);
    pass.goal == Pass::Goal::predict ? evaluation.predict() : evaluation.evaluate();
    return true;
  });
}

}  // namespace fastlin::cpu::FASTLIN_ISA
