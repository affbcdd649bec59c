// Descent on a linear model with more features than a batch has rows, in one launch.
//
// Each block keeps a slice of the features' weights for the whole run, and never needs the others'.
// In a step it multiplies its slice of the batch into partial outputs; after a barrier it adds up a
// few rows of those and takes their loss; after another it reads all the rows' gradients and
// updates its slice. The intercepts are the weights of a last feature that is always 1.
#include "cuda/kernels/on_chip.cuh"

namespace fastlin::cuda {
namespace {

using NextBatch = Lookahead<4>;

template <class T>
struct Plan {
  int inputs, outputs, steps;
  int slice;      // features for each block, in whole quads so that they load as such
  int rows_each;  // rows of a batch whose loss each block takes
  Shared<Index> sources;
  Shared<T> tile, weights, gradient, state, slopes, losses;
  Index bytes;

  Team team = Team::block;
  T* partial_outputs = nullptr;  // blocks × batch × outputs
  T* all_slopes = nullptr;       // batch × outputs
  double* loss_parts = nullptr;

  Plan(const Pass& pass, Index blocks)
      : inputs(int(pass.model.inputs())),
        outputs(int(pass.model.outputs())),
        steps(int(pass.step_count())),
        slice(int(round_up(ceil_div(inputs + pass.model.bias, blocks), kQuad))),
        rows_each(int(ceil_div(pass.batch_size, blocks))) {
    SharedPlan shared;
    const Index owned = Index{slice} * outputs;
    sources = shared.take<Index>(pass.batch_size);
    tile = shared.take<T>(pass.batch_size * pitch_for(slice));
    weights = shared.take<T>(owned);
    gradient = shared.take<T>(owned);
    state = shared.take<T>(owned * state_arrays(pass.optimizer));
    slopes = shared.take<T>(pass.batch_size * outputs);
    losses = shared.take<T>(rows_each * pass.model.terms());
    bytes = shared.bytes();
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    narrow_kernel(const __grid_constant__ Pass pass, const __grid_constant__ Plan<T> plan) {
  const int outputs = plan.outputs, pitch = pitch_for(plan.slice), batch = int(pass.batch_size);
  const int terms = int(pass.model.criterion.terms(outputs)), depth = plan.inputs + pass.model.bias;
  const int first = min<int>(blockIdx.x * plan.slice, depth),
            slice = min(plan.slice, depth - first);
  const Range features{min(first, plan.inputs), min(first + slice, plan.inputs)};
  T *tile = plan.tile.get(), *weights = plan.weights.get(), *gradient = plan.gradient.get();
  T *slopes = plan.slopes.get(),
    *parameters = static_cast<T*>(pass.model.parameters) + first * outputs;
  Index* sources = plan.sources.get();

  copy(weights, parameters, slice * outputs);
  const Owner<T> owner(pass.optimizer, {first * outputs, (first + slice) * outputs},
                       plan.state.get());
  if (features.size() < slice) {
    for (int row = threadIdx.x; row < batch; row += kThreads) tile[row * pitch + slice - 1] = 1;
  }

  const Selection all = pass.examples.rows;
  NextBatch next;
  next.fetch(all.window(0, batch));
  for (int step = 0; step < plan.steps; ++step) {
    const int rows = int(all.window(Index{step} * batch, batch).count);
    const StepState state = pass.steps[step];
    next.publish(sources);
    __syncthreads();
    next.fetch(all.window((step + Index{1}) * batch, batch));
    load_rows(pass, sources, rows, features, tile, pitch);
    __syncthreads();
    product<T>({tile, rows, pitch, 1}, {weights, outputs, 1, outputs}, slice,
               plan.partial_outputs + blockIdx.x * batch * outputs, outputs);
    next.prefetch_rows(pass.examples, features);
    synchronize(plan.team);

    const int top = blockIdx.x * plan.rows_each, mine = min(plan.rows_each, rows - top);
    if (mine > 0) {
      for (int i = threadIdx.x; i < mine * outputs; i += kThreads) {
        slopes[i] = sum_over_team(plan.partial_outputs + top * outputs + i, batch * outputs);
      }
      __syncthreads();
      tile_loss<T>(pass, {slopes, mine, outputs, outputs, sources + top, plan.losses.get()},
                   T(pass.loss_scale) / T(rows),
                   plan.loss_parts + (Index{blockIdx.x} * plan.steps + step) * terms, false);
      copy(plan.all_slopes + top * outputs, slopes, mine * outputs);
    }
    synchronize(plan.team);

    copy(slopes, plan.all_slopes, rows * outputs);
    __syncthreads();
    product<T>({tile, slice, 1, pitch}, {slopes, outputs, 1, outputs}, rows, gradient, outputs);
    __syncthreads();
    owner.update(
        state, weights, [&](int at) { return gradient[at - first * outputs]; },
        [&](int at) { return at < plan.inputs * outputs; });
  }
  copy(parameters, weights, slice * outputs);
  owner.store_state();
}

template <class T>
bool run(const Stream& stream, const Pass& pass) {
  const Card& card = stream.card;
  const double work = 2.0 * double(pass.batch_size) * double(pass.model.parameter_count());
  Index blocks = team_size(card, work);
  while (Plan<T>(pass, blocks).bytes > card.shared_bytes && blocks < card.processors) {
    blocks = min<Index>(2 * blocks, card.processors);
  }
  Plan<T> plan(pass, blocks);
  const auto grid = team_grid(stream, narrow_kernel<T>, blocks, plan.bytes);
  if (!grid) return false;

  const Index batch_outputs = pass.batch_size * plan.outputs;
  const Scratch<T> exchange(stream, (blocks + 1) * batch_outputs);
  const LossParts losses(stream, pass, blocks);
  plan.team = team_of(*grid);
  plan.all_slopes = exchange.data();
  plan.partial_outputs = exchange.data() + batch_outputs;
  plan.loss_parts = losses.data();
  launch(stream, narrow_kernel<T>, *grid, for_kernel(pass), plan);
  losses.add_to_pass();
  return true;
}

}  // namespace

bool narrow_pass(const Stream& stream, const Pass& pass) {
  const Model& model = pass.model;
  // Blocks trade a batch's outputs here, and all the parameters in small_pass: the fewer wins.
  if (pass.goal != Pass::Goal::descend || model.layers > 1 || pass.examples.features.sparse ||
      pass.batch_size >= model.inputs() || pass.batch_size > NextBatch::kMostRows ||
      model.parameter_count() > Index{stream.card.processors} * stream.card.shared_bytes) {
    return false;
  }
  return with_float(model.real, [&]<class T>() { return run<T>(stream, pass); });
}

}  // namespace fastlin::cuda
