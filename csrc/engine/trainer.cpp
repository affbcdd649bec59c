#include "engine/trainer.hpp"

#include <algorithm>
#include <numbers>
#include <numeric>
#include <stdexcept>

#include "core/dispatch.hpp"
#include "engine/step.hpp"

namespace fastlin {
namespace {

// `progress` is the steps taken over the schedule's length.
double rate_factor(Schedule schedule, double progress) {
  switch (schedule) {
    case Schedule::cosine:
      return (1 + std::cos(std::numbers::pi * min(progress, 1.0))) / 2;
    case Schedule::linear:
      return 1 - min(progress, 1.0);
    case Schedule::inverse_sqrt:
      return 1 / std::sqrt(1 + progress);
    default:
      return 1;
  }
}

Buffer store_column_tuning(Device& device, const Model& model,
                           const std::vector<Tuning<double>>& members) {
  const Index outputs = model.outputs(), width = outputs / std::ssize(members);
  return with_float(model.real, [&]<class T>() {
    std::vector<T> rows;
    for (auto field : {&Tuning<double>::lr, &Tuning<double>::momentum, &Tuning<double>::l2,
                       &Tuning<double>::l1}) {
      for (const auto& member : members) rows.insert(rows.end(), width, T(member.*field));
    }
    return Buffer::copy_of(device, rows.data(), std::ssize(rows), sizeof(T));
  });
}

}  // namespace

Trainer::Trainer(Network& network, Dataset& data, TrainerSettings settings, Index epoch, Index step)
    : device_(data.device()),
      model_(network.model()),
      data_(data),
      settings_(std::move(settings)),
      epoch_(epoch),
      step_(step),
      engine_(device_) {
  data.check(model_, true);
  const auto& tuning = settings_.tuning;
  if (settings_.batch_size < 1) throw std::invalid_argument("batch_size must be at least 1");
  if (std::ssize(tuning) != model_.criterion.members) {
    throw std::invalid_argument("each member needs its own tuning");
  }
  if (settings_.term_weights.empty()) settings_.term_weights.assign(model_.terms(), 1);
  if (std::ssize(settings_.term_weights) != model_.terms()) {
    throw std::invalid_argument("each term of the loss needs its own weight");
  }
  if (settings_.ranks.size == 1) settings_.shard_rows = {data.rows().count};
  Index most_rows = 0;
  for (const Index rows : settings_.shard_rows) most_rows = max(most_rows, rows);
  const Index batch = settings_.batch_size = min(settings_.batch_size, max<Index>(most_rows, 1));
  steps_per_epoch_ = ceil_div(most_rows, batch);

  const Index count = model_.parameter_count(), item = size_of(model_.real);
  const bool has_momentum = std::ranges::any_of(tuning, [](auto& t) { return t.momentum != 0; });
  state_arrays_ = settings_.rule.method == Method::adam ? 2 : has_momentum;
  state_ = std::make_shared<Buffer>(device_, state_arrays_ * count, item);
  device_.zero(state_->data(), state_->bytes());
  optimizer_ = {.rule = settings_.rule,
                .first = state_->data(),
                .second = state_arrays_ == 2 ? state_->data<char>() + count * item : nullptr};
  optimizer_.rule.tuning = tuning.front();
  if (tuning.size() > 1) {
    column_tuning_ = store_column_tuning(device_, model_, tuning);
    optimizer_.column_tuning =
        Matrix::packed(column_tuning_.data(), model_.real, 4, model_.outputs());
  }

  constexpr Index kMostSums = 1 << 16;
  steps_per_run_ =
      min(min(data.window(model_) / batch, steps_per_epoch_), ceil_div(kMostSums, model_.terms()));
  // However small, a step takes a GPU microseconds.
  if (!device_.is_host()) steps_per_run_ = min<Index>(steps_per_run_, 1024);
  if (settings_.ranks.size > 1 || settings_.basis || batch > kMostRowsInOneSum) steps_per_run_ = 0;
  if (steps_per_run_ == 0) {
    gradient_ = Buffer(device_, count, item);
    blocks_ = update_blocks(model_, optimizer_, gradient_.data(), Worker{});
    if (settings_.basis) blocks_.front() = settings_.basis->block(state_arrays_);
    if (settings_.ranks.size > 1 && !device_.is_host()) host_gradient_.resize(gradient_.bytes());
  }
  steps_.resize(max<Index>(steps_per_run_, 1));
  sums_.resize(steps_.size() * model_.terms());
  stored_steps_ = Buffer(device_, std::ssize(steps_), sizeof(StepState));
  stored_sums_ = Buffer(device_, std::ssize(sums_), sizeof(double));
}

void Trainer::write_state(const void* state) {
  device_.upload(state_->data(), state, state_->bytes());
}

void Trainer::run_epoch(double* losses, Poll poll) {
  const Selection rows = order_rows();
  const Index batch = settings_.batch_size, stride = std::ssize(steps_);
  const auto run_from = [&](Index step) { return rows.window(step * batch, stride * batch); };
  Examples examples = steps_per_run_ > 0 ? data_.feed().open(run_from(0)) : Examples{};
  for (Index first = 0; first < steps_per_epoch_; first += stride) {
    const Range steps{first, min(first + stride, steps_per_epoch_)};
    Pass pass = prepare(steps.size());
    if (steps_per_run_ > 0) {
      pass.examples = examples;
      engine_.run(pass);
      // The next rows travel while a GPU works on these.
      if (steps.end < steps_per_epoch_) examples = data_.feed().open(run_from(steps.end));
    } else {
      step_in_parts(pass, run_from(first), rows_in_step(first), poll);
    }
    step_ += steps.size();
    report(steps, losses);
    poll();
  }
  ++epoch_;
}

Selection Trainer::order_rows() {
  const Selection rows = data_.rows();
  // The order within a batch that holds every row matters only to dropout's draw.
  if (!settings_.shuffle || rows.count <= settings_.batch_size) return rows;
  order_.resize(rows.count);
  settings_.randomness.shuffle(order_, epoch_, settings_.shuffle_block);
  if (rows.order) {
    for (Index& row : order_) row = rows[row];
  }
  return {order_.data(), 0, rows.count};
}

Index Trainer::rows_in_step(Index step) const {
  const Index batch = settings_.batch_size;
  Index total = 0;
  for (const Index rows : settings_.shard_rows)
    total += std::clamp<Index>(rows - step * batch, 0, batch);
  return total;
}

// Gives the device what changes over the next `steps` steps.
Pass Trainer::prepare(Index steps) {
  for (Index i = 0; i < steps; ++i) {
    const Index taken = step_ + i;
    steps_[i] = step_state(optimizer_.rule, double(taken + 1));
    steps_[i].rate = rate_factor(settings_.schedule, double(taken) / settings_.schedule_steps);
    if (model_.dropout > 0) steps_[i].dropout_key = settings_.randomness.dropout_key(taken);
  }
  device_.upload(stored_steps_.data(), steps_.data(), steps * sizeof(StepState));
  device_.zero(stored_sums_.data(), steps * model_.terms() * sizeof(double));
  return {.goal = Pass::Goal::descend,
          .model = model_,
          .loss_scale = settings_.loss_scale,
          .loss_sums = stored_sums_.data<double>(),
          .steps = stored_steps_.data<StepState>(),
          .batch_size = settings_.batch_size,
          .optimizer = optimizer_};
}

// A step that needs its whole gradient first: to add up windows of rows or ranks, or for a basis.
void Trainer::step_in_parts(const Pass& pass, Selection batch, Index total_rows, Poll poll) {
  Pass evaluation = pass;
  evaluation.loss_scale /= double(total_rows);
  evaluation.gradient = gradient_.data();
  data_.evaluate(evaluation, batch, poll);

  if (settings_.ranks.size > 1) {
    const bool staged = !device_.is_host();
    void* host = staged ? host_gradient_.data() : gradient_.data();
    if (staged) device_.download(host, gradient_.data(), gradient_.bytes());
    settings_.ranks.sum(Matrix::packed(host, model_.real, model_.parameter_count()));
    if (staged) device_.upload(gradient_.data(), host, gradient_.bytes());
  }
  if (settings_.basis) settings_.basis->pull_back(device_, gradient_.data());
  take_step(device_, optimizer_, blocks_, pass.steps);
  if (settings_.basis) settings_.basis->write_weights(device_);
}

void Trainer::report(Range steps, double* losses) {
  const Index terms = model_.terms(), members = model_.criterion.members, each = terms / members;
  device_.download(sums_.data(), stored_sums_.data(), steps.size() * terms * sizeof(double));
  const double* sums = sums_.data();
  for (Index step = steps.begin; step < steps.end; ++step) {
    const double scale = settings_.loss_scale / double(rows_in_step(step));
    for (Index member = 0; member < members; ++member, sums += each) {
      const double* weights = settings_.term_weights.data() + member * each;
      losses[step * members + member] = scale * std::inner_product(sums, sums + each, weights, 0.0);
    }
  }
}

}  // namespace fastlin
