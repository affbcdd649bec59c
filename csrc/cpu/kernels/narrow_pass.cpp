// The fused pass of a linear model on dense rows, where it is narrow: it has few outputs.
//
// A chunk of rows comes from memory once: it is multiplied forward, stays in L2 through the loss,
// and is multiplied backward, while the next chunk is prefetched. One team of threads runs all the
// steps, in either of two ways:
//
//   by features  Each worker owns a slice of the weights, which never leaves its cache. One barrier
//                a chunk lets every worker add up the partial outputs; all then find the same loss.
//   by rows      Each worker has all the weights and a share of the batch. One barrier a step lets
//                every worker add up the partial gradients; all then take the same step.
//
// What workers read from each other is double-buffered: a worker can be at most one barrier ahead.
#include "core/dispatch.hpp"
#include "cpu/kernels/narrow_chunks.hpp"
#include "cpu/kernels/narrow_slice.hpp"
#include "cpu/threads.hpp"

namespace fastlin::cpu::FASTLIN_ISA {
namespace {

using Goal = Pass::Goal;

constexpr Index kFeatureGrain = 16;

// The general path runs its vectors along the outputs, and wins once it wastes few of their lanes.
bool is_narrow(const Pass& pass) {
  const Index outputs = pass.model.outputs(), lanes = kVectorBytes / size_of(pass.model.real);
  const bool wastes_lanes = outputs < 0.92 * round_up(outputs, lanes);
  return outputs <= 40 || (outputs <= 64 && wastes_lanes && pass.goal == Goal::descend);
}

struct Plan {
  int workers;
  bool by_features;
  bool by_columns;
};

// Whether vectors should run down the columns. That saves a sum across the lanes for each row and
// output, but a row-major X must be transposed, which costs least if it is copied anyway.
template <class T>
bool by_columns(const Pass& pass, Index rows) {
  const Matrix& x = pass.examples.features.dense;
  const double outputs = pass.model.outputs();
  const bool in_place = ColumnChunks<T>::can_read(x, pass.examples.rows);
  if (rows < 32) return in_place && rows > 1 && pass.goal != Goal::descend;
  if (in_place) return true;
  if (x.cols < kWidth<T> && x.dtype != kDType<T>) return true;
  const bool is_copied = pass.model.standardizer && pass.goal == Goal::descend;
  if (x.cols < 2 * kWidth<T> && x.dtype == kDType<T> && is_copied) return true;
  const double turning = x.cols * (0.75 + outputs / kWidth<T>);
  return turning + 100.0 / rows < 4 + 3 * outputs;
}

template <class T>
Plan plan(const Pass& pass) {
  const bool descends = pass.goal == Goal::descend;
  const Index inputs = pass.model.inputs(), outputs = pass.model.outputs();
  const Selection& all = pass.examples.rows;
  const Index rows = pass.rows_at_once();
  const bool columns = by_columns<T>(pass, rows);

  // Cycles in one step, or in the whole of another pass. The two products take a cycle for each
  // vector and output; the other terms are tuned, and a shuffled row's is mostly a cache miss.
  const double vectors = ceil_div(inputs, kWidth<T>);
  const double products = round_up(rows, kDotRows) * vectors * (outputs + kVectorBytes / 8);
  const double loss = rows * ((all.order ? 35 : 6) + outputs * (2 + 30.0 / kWidth<T>));
  const double update = 2 * vectors * outputs;
  const int threads = threads_for((descends ? pass.step_count() : 1) * (products + loss + update));
  if (const Sharing way = forced_sharing(); way != Sharing::cheapest) {
    if (!descends || way != Sharing::features) return {threads, false, columns};
    return {int(min<Index>(threads, ceil_div(inputs, kFeatureGrain))), true, columns};
  }
  if (!descends) return {int(min<Index>(threads, ceil_div(rows, kDotRows))), false, columns};

  Plan best{1, false, columns};
  double least = 0.9 * (products + loss + update);
  const auto consider = [&](int workers, bool by_features, double cycles) {
    if (cycles < least) least = cycles, best = {workers, by_features, columns};
  };
  for (int workers = 2; workers <= threads; ++workers) {
    const double exchange =
        workers * 6.0 * outputs;  // for each vector of the other workers' results
    consider(workers, false,
             (products + loss) / workers + update + cost::kBarrier + exchange * vectors);
    if (inputs < workers * kFeatureGrain) continue;
    const double chunks = ceil_div(rows, chunk_rows(ceil_div(inputs, workers) * sizeof(T)));
    consider(workers, true,
             (products + update) / workers + loss + chunks * cost::kBarrier +
                 exchange * rows / kWidth<T>);
  }
  return best;
}

// The buffers of a worker that the others read.
template <class T>
struct Published {
  T* partials[2];  // of the outputs or of the gradient
  double* sums;
};

template <class T, class Chunks>
class NarrowWorker {
 public:
  NarrowWorker(const Pass& pass, const Worker& worker, bool by_features, Published<T>* published)
      : pass_(pass),
        model_(pass.model),
        worker_(worker),
        published_(published),
        shares_features_(by_features && worker.count > 1),
        shares_rows_(!by_features && worker.count > 1),
        descends_(pass.goal == Goal::descend),
        outputs_(model_.outputs()),
        batch_size_(descends_ ? pass.batch_size : pass.examples.rows.count),
        steps_(descends_ ? pass.step_count() : 1),
        features_(shares_features_ ? worker.share(model_.inputs(), kFeatureGrain)
                                   : Range{0, model_.inputs()}),
        slice_(model_, features_),
        has_gradient_(descends_ || pass.gradient),
        source_(describe_source()),
        chunk_(source_.chunk),
        chunks_(source_, rows_of(0).window(0, chunk_), scratch_) {
    logits_ = scratch_.zeros<T>(outputs_ * chunk_);
    parameters_ = slice_.take(scratch_, model_.parameters);
    first_ = slice_.take(scratch_, pass.optimizer.first);
    second_ = slice_.take(scratch_, pass.optimizer.second);
    if (has_gradient_) gradient_ = scratch_.zeros<T>(slice_.size());
    if (folded()) slice_.fold(parameters_);

    Published<T>& mine = published[worker.index];
    const Index shared = shares_features_            ? outputs_ * chunk_
                         : shares_rows_ && gradient_ ? slice_.size()
                                                     : 0;
    for (T*& partial : mine.partials) partial = scratch_.zeros<T>(shared);
    mine.sums = sums_ =
        worker.index == 0 ? pass.loss_sums : scratch_.zeros<double>(steps_ * model_.terms());
  }

  void run() {
    for (Index step = 0; step < steps_; ++step) take_batch(step);
    worker_.wait();  // nobody is still reading the model's buffers or adding to the sums

    if (folded() && gradient_ && worker_.index == 0) slice_.unfold(gradient_);
    if (shares_features_ || worker_.index == 0) {
      slice_.give_back(gradient_, pass_.gradient);
      slice_.give_back(parameters_, descends_ ? model_.parameters : nullptr);
      slice_.give_back(first_, pass_.optimizer.first);
      slice_.give_back(second_, pass_.optimizer.second);
    }
    if (shares_rows_ && worker_.index == 0 && sums_) {
      for (int other = 1; other < worker_.count; ++other) {
        for (Index i = 0; i < steps_ * model_.terms(); ++i) sums_[i] += published_[other].sums[i];
      }
    }
    worker_.wait();  // nobody is still reading this worker's scratch memory
  }

 private:
  static constexpr Index W = kWidth<T>;

  ChunkSource describe_source() const {
    const Matrix x = pass_.examples.features.dense.col_range(features_);
    // Rows a multiple of 4 KiB apart share their sets in L1 and evict each other. Each group of
    // outputs reads them again, so with many outputs a copy at a better stride pays.
    const bool is_aliased = descends_ && outputs_ > 16 && x.row_stride * sizeof(T) % 4096 == 0;
    const bool readable =
        x.dtype == kDType<T> && !is_aliased && Chunks::can_read(x, pass_.examples.rows);
    const bool in_place = readable && (!model_.standardizer || (!descends_ && slice_.can_fold()));
    // Workers that share features must agree on the chunks, whatever their own slices' widths.
    const Index width =
        shares_features_ ? ceil_div(model_.inputs(), worker_.count) : model_.inputs();
    const Index chunk = Chunks::rows_in_chunk(width, outputs_, has_gradient_ || !in_place);
    return {
        x,        in_place ? Standardizer{} : model_.standardizer.from(features_.begin, kDType<T>),
        in_place, has_gradient_,
        outputs_, min(chunk, round_up(batch_size_, 16))};
  }
  bool folded() const { return model_.standardizer && source_.in_place; }

  Selection batch_of(Index step) const {
    return pass_.examples.rows.window(step * batch_size_, batch_size_);
  }
  Selection rows_of(Index step) const {
    const Selection batch = batch_of(step);
    return shares_rows_ ? batch.part(worker_.share(batch.count, kDotRows)) : batch;
  }

  void take_batch(Index step) {
    const Selection rows = rows_of(step);
    T* const gradient =
        shares_rows_ && gradient_ ? published_[worker_.index].partials[step & 1] : gradient_;
    const Tuning<double>& tuning = pass_.optimizer.rule.tuning;
    const bool plain = descends_ && !first_ && tuning.l1 == 0 && !pass_.optimizer.column_tuning;
    const bool direct = Chunks::kCanStep && plain && !shares_rows_ && rows.count <= chunk_;
    const double scale = pass_.loss_scale / (descends_ ? batch_of(step).count : 1);

    Index begin = 0;
    do {  // even with no rows, to clear the gradient
      const Selection chunk = rows.window(begin, chunk_);
      const bool last = begin + chunk_ >= rows.count;
      const Selection next =
          last ? rows_of(step + 1).window(0, chunk_) : rows.window(begin + chunk_, chunk_);
      const Matrix logits{logits_, kDType<T>, outputs_, chunk.count, chunk_, 1};
      forward(chunk, next);

      if (pass_.goal == Goal::predict) {
        const Index first = chunk.first - pass_.examples.rows.first;
        copy<T>(logits.transposed(), pass_.outputs.row_range({first, first + chunk.count}));
      } else {
        transposed_loss({.criterion = model_.criterion,
                         .outputs = logits,
                         .targets = pass_.examples.targets,
                         .rows = chunk,
                         .gradient = logits,
                         .gradient_scale = scale,
                         .sums = sums_ + step * model_.terms()});
      }
      if (direct) {
        const T lr = T(tuning.lr * pass_.steps[step].rate);
        if constexpr (Chunks::kCanStep)
          chunks_.step(logits, slice_.weights(parameters_), lr, T(tuning.l2));
        add_to_intercepts(logits, parameters_, -lr, true);
      } else if (gradient) {
        chunks_.backward(logits, slice_.weights(gradient), begin > 0);
        add_to_intercepts(logits, gradient, 1, begin > 0);
      }
      begin += chunk_;
    } while (begin < rows.count);

    if (shares_rows_ && gradient_) {
      worker_.wait();
      if (descends_ || worker_.index == 0) add_partials(step & 1, {0, slice_.size()}, gradient_, 0);
    }
    if (descends_ && !direct) update(pass_.steps[step]);
  }

  void forward(Selection chunk, Selection next) {
    const int side = chunks_done_++ & 1;
    T* const partial = shares_features_ ? published_[worker_.index].partials[side] : logits_;
    chunks_.forward(chunk, next, slice_.weights(parameters_),
                    {partial, kDType<T>, outputs_, chunk.count, chunk_, 1});
    if (shares_features_) worker_.wait();

    for (Index c = 0; c < outputs_; ++c) {
      const Range row{c * chunk_, c * chunk_ + chunk.count};
      const T intercept = slice_.intercepts(parameters_)[c];
      if (shares_features_) {
        add_partials(side, row, logits_, intercept);
      } else {
        for (Index i = row.begin; i < row.end; i += W)
          store(logits_ + i, load(logits_ + i) + intercept);
      }
    }
  }

  // In the workers' order, so that every worker gets the same bits.
  void add_partials(int side, Range range, T* total, T start) const {
    for (Index i = range.begin; i < range.end; i += W) {
      Vec<T> sum = broadcast(start);
      for (int l = 0; l < worker_.count; ++l) sum += load(published_[l].partials[side] + i);
      store(total + i, sum);
    }
  }

  void add_to_intercepts(const Matrix& delta, T* target, T gain, bool accumulate) const {
    if (!model_.bias && !folded()) return;
    for (Index c = 0; c < outputs_; ++c) {
      // Two sums, since one long chain of additions would wait on itself.
      const T* row = delta.at<T>(c);
      Vec<T> even{}, odd{};
      Index i = 0;
      for (; i + W < delta.cols; i += 2 * W) even += load(row + i), odd += load(row + i + W);
      if (i < delta.cols) even += load(row + i);
      T& intercept = slice_.intercepts(target)[c];
      intercept = (accumulate ? intercept : 0) + gain * reduce_sum(even + odd);
    }
  }

  void update(const StepState& step) {
    const auto apply = [&](const Tuning<double>& tuning, Index offset, Index count) {
      update_span<T>(pass_.optimizer.rule, tuning, step, count, parameters_ + offset,
                     gradient_ + offset, first_ ? first_ + offset : nullptr,
                     second_ ? second_ + offset : nullptr);
    };
    const Matrix& columns = pass_.optimizer.column_tuning;
    const Index stride = slice_.stride(), width = outputs_ / model_.criterion.members;
    for (Index c = 0; c < outputs_; c += width) {
      Tuning<double> tuning = pass_.optimizer.rule.tuning;
      if (columns)
        tuning = {*columns.at<T>(0, c), *columns.at<T>(1, c), *columns.at<T>(2, c),
                  *columns.at<T>(3, c)};
      apply(tuning, c * stride, width * stride);
      if (model_.bias) apply({tuning.lr, tuning.momentum}, outputs_ * stride + c, width);
    }
  }

  const Pass& pass_;
  const Model& model_;
  const Worker& worker_;
  Published<T>* const published_;
  const bool shares_features_, shares_rows_, descends_;
  const Index outputs_, batch_size_, steps_;
  const Range features_;
  const Slice<T> slice_;
  const bool has_gradient_;
  const ChunkSource source_;
  const Index chunk_;

  Scratch scratch_;
  Chunks chunks_;
  Index chunks_done_ = 0;
  T *logits_, *parameters_, *first_, *second_, *gradient_ = nullptr;
  double* sums_;
};

}  // namespace

bool narrow_pass(const Pass& pass) {
  const Model& model = pass.model;
  if (model.layers > 1 || pass.examples.features.sparse || !is_narrow(pass)) return false;
  // A few rows do not pay for setting up, or for transposing the weights of several outputs.
  const Index rows = pass.examples.rows.count;
  if (pass.goal == Goal::predict && rows < (model.outputs() == 1 ? 2 : 16)) return false;

  with_float(model.real, [&]<class T>() {
    const Plan chosen = plan<T>(pass);
    Scratch scratch;
    auto* published = scratch.take<Published<T>>(chosen.workers);
    run_team(chosen.workers, [&](const Worker& worker) {
      if (chosen.by_columns) {
        NarrowWorker<T, ColumnChunks<T>>(pass, worker, chosen.by_features, published).run();
      } else {
        NarrowWorker<T, RowChunks<T>>(pass, worker, chosen.by_features, published).run();
      }
    });
  });
  return true;
}

}  // namespace fastlin::cpu::FASTLIN_ISA
