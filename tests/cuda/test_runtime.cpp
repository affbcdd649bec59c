// Streams, graphs, feeds and memory.
#include <cmath>

#include "cpu/host.hpp"
#include "cuda/backend.hpp"
#include "cuda/feed.hpp"
#include "cuda/pool.hpp"
#include "engine/trainer.hpp"
#include "gpu_tests.hpp"
#include "reference.hpp"

namespace fastlin::test {
namespace {

// While it lives, arrays are ordinary host memory, which no kernel may be shown.
struct OnHost {
  std::pmr::memory_resource* const before = std::pmr::set_default_resource(nullptr);

  ~OnHost() { std::pmr::set_default_resource(before); }
};

template <class T>
T on_host(auto... arguments) {
  const OnHost scope;
  return T(arguments...);
}

}  // namespace

// All the windows are asked for before any is waited for.
void feeds_rows(Device& device) {
  const DType real = any_real();
  const bool sparse = below(3) == 0, wide = !sparse && below(8) == 0;  // wider than a pinned buffer
  const Index available = wide ? 2 : awkward(200), cols = wide ? 1'100'000 : awkward(40);
  const auto x = on_host<Inputs>(real, available, cols, sparse);
  const auto rows = on_host<Rows>(available, available);
  const auto targets = on_host<Array>(real, available, 2).randomize();

  const cuda::Current current(ordinal);
  const cuda::Stream stream{cuda::Card::get(ordinal)};
  const auto feed =
      coin() ? device.feed(x.features, true, {.values = targets}, real)
             : make_streamed_feed(device, stream, x.features, {.values = targets}, real, 3000);
  const Array features(real, rows.count, cols), values(real, rows.count, 2);
  const Array identity = sparse ? Array(real, cols, cols).fill(std::equal_to<Index>()) : Array();
  const Index size = min<Index>(feed->capacity(), 1 + available / 3);
  for (Index begin = 0; begin < rows.count; begin += size) {
    const Examples window = feed->open(rows.selection().window(begin, size));
    const Range place{begin, begin + window.rows.count};
    device.gather({window.targets.values, window.rows, {}, values.row_range(place)});
    if (sparse) {
      device.sparse_forward(
          {window.features.sparse, window.rows, {}, identity, features.row_range(place)});
    } else {
      device.gather({window.features.dense, window.rows, {}, features.row_range(place)});
    }
  }
  device.wait();
  expect_close("features", features,
               table(rows.count, cols, [&](Index i, Index j) { return x.dense(rows[i], j); }));
  expect_close("targets", values,
               table(rows.count, 2, [&](Index i, Index j) { return targets(rows[i], j); }));
}

// For enough epochs that steps are recorded and replayed, on a stream that is not the network's.
void trains_as_the_cpu_does(Device&) {
  const OnHost host;
  const bool sparse = coin(), deep = !sparse && coin();  // too deep to stay on chip
  const Index rows = 30, classes = 3, epochs = 6;
  const Inputs x(DType::float64, rows, awkward(50), sparse);
  const Array labels = Array(DType::int32, rows, 1).randomize(0, classes);
  std::vector<Index> widths(deep ? 8 : pick({2, 2, 3}), classes);
  widths[0] = x.dense.cols;
  const Array start = Array(DType::float64, 1, 400).randomize();
  // The larger penalty all but empties the weights at each step, which lazy sparse steps must meet.
  const TrainerSettings settings{.tuning = {{0.1, pick({0.0, 0.0, 0.5}), pick({0.1, 9.99})}},
                                 .batch_size = pick({7, 16, deep ? 16 : 2}),
                                 .schedule = Schedule::cosine,
                                 .schedule_steps = 50,
                                 .shuffle = coin()};

  const auto train = [&](std::shared_ptr<Device> home, std::shared_ptr<Device> device) {
    Network network(home, widths,
                    {.real = DType::float64,
                     .activation = Activation::tanh,
                     .dropout = 0.2,
                     .standardizer = x.standardizer});
    network.write(start.data);
    Dataset data(device, DType::float64, x.features, true, {labels});
    Trainer trainer(network, data, settings);
    const Array losses(DType::float64, epochs, trainer.steps_per_epoch());
    for (Index epoch = 0; epoch < epochs; ++epoch)
      trainer.run_epoch(losses.at<double>(epoch), [] {});
    const Array parameters(DType::float64, 1, network.model().parameter_count());
    network.read(parameters.data);
    return std::pair{losses, parameters};
  };
  const std::shared_ptr<Device> cpu(std::shared_ptr<void>(), &cpu::device());
  const auto expected = train(cpu, cpu);

  const cuda::Current current(ordinal);
  const cuda::SideStream side;
  const auto actual =
      train(cuda::backend().open(ordinal, nullptr), cuda::backend().open(ordinal, side.handle()));
  expect_close("losses", actual.first, expected.first);
  expect_close("parameters", actual.second, expected.second, 1);
}

// Each step here adds its state's rate and its last row's value to its loss sum.
void replays_within_an_epoch(Device& device) {
  const Index batch = pick({1, 3}), count = 100 * batch + below(30), steps = ceil_div(count, batch);
  const Array x = Array(DType::float64, count, 1).randomize();
  const Rows rows(count, count);
  const Array states = Array(DType::float64, steps, sizeof(StepState) / sizeof(double)).randomize();
  const Array sums = Array(DType::float64, steps, 1).randomize(), gathered(x.dtype, batch, 1);
  const Array expected = table(steps, 1, [&](Index step, Index) {
    return sums(step) + states(step, 0) + x(rows[min((step + 1) * batch, count) - 1]);
  });
  const Index widths[] = {1, 1};
  const Pass pass{.goal = Pass::Goal::descend,
                  .model = {widths},
                  .examples = {.rows = rows.selection()},
                  .loss_sums = sums.at<double>(0),
                  .steps = static_cast<const StepState*>(states.data),
                  .batch_size = batch};

  const auto cell = [](const double* at) {
    return Matrix::packed(const_cast<double*>(at), DType::float64, 1);
  };
  int asked = 0;
  const auto replayer = device.replayer();
  replayer->run(0, pass, [&](const Pass& piece) {
    ++asked;
    for (Index step = 0; step < piece.step_count(); ++step) {
      const Selection own = piece.examples.rows.window(step * batch, batch);
      device.gather({x, own, {}, gathered.row_range({0, own.count})});
      device.convert(
          {cell(gathered.at<double>(own.count - 1)), cell(piece.loss_sums + step), true});
      device.convert({cell(&piece.steps[step].rate), cell(piece.loss_sums + step), true});
    }
  });
  device.wait();
  expect(asked <= 3, "only the first piece, its recording and the odd end are asked for");
  expect_close("sums", sums, expected);
}

// Both operations need scratch memory, and the graph is launched on new values.
void runs_in_a_callers_graph(Device&) {
  const Array x(DType::float32, 6, 900), weights = Array(x.dtype, 900, 5).randomize(-0.1, 0.1);
  const Array logits(x.dtype, 6, 5), loss(x.dtype, 1, 1), expected(x.dtype, 1, 1);
  const Array labels = Array(DType::int64, 6, 1).randomize(0, 5);
  const auto run = [&](Device& device, const Array& result) {
    device.matmul({x, weights, logits});
    device.loss({.outputs = logits,
                 .targets = {labels},
                 .rows = Selection::all(6),
                 .result = result,
                 .reduction = Reduction::mean});
  };

  const cuda::Current current(ordinal);
  const cuda::SideStream side;
  const auto device = cuda::backend().open(ordinal, side.handle());
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cuda::check(cudaStreamBeginCapture(side.handle(), cudaStreamCaptureModeGlobal), "capturing");
  run(*device, loss);
  cuda::check(cudaStreamEndCapture(side.handle(), &graph), "capturing");
  cuda::check(cudaGraphInstantiate(&executable, graph, 0), "instantiating");
  for (int launch = 0; launch < 2; ++launch) {
    x.randomize();
    cuda::check(cudaGraphLaunch(executable, side.handle()), "launching");
    device->wait();
    run(cpu::device(), expected);
    expect_close("loss", loss, expected);
  }
  cudaGraphExecDestroy(executable);
  cudaGraphDestroy(graph);
}

void keeps_only_spare_memory(Device&) {
  const cuda::Current current(ordinal);
  const cuda::Pool& pool = *cuda::Card::get(ordinal).pool;
  constexpr Index kSpare = cuda::Pool::kSpareBytes, kScratch = 64 << 20;
  {
    const auto device = cuda::backend().open(ordinal, nullptr);
    const auto x = on_host<Inputs>(DType::float32, 1, 1, false);
    const auto feed = device->feed(x.features, true, {}, DType::float32);
    const Buffer data(*device, kSpare, 1);
    device->release(device->allocate(kScratch));
    device->wait();
    expect(pool.reserved_bytes() >= kSpare + kScratch, "scratch memory outlasts a wait");
  }
  expect(pool.reserved_bytes() < kSpare + kScratch, "the end of a fit gives back the excess");
}

void survives_a_lack_of_memory(Device& device) {
  bool refused = false;
  try {
    const Buffer too_large(device, Index{1} << 42, 1);
  } catch (const std::bad_alloc&) {
    refused = true;
  }
  expect(refused, "four terabytes are refused");
  activates(device);
  int current = -1;
  cudaGetDevice(&current);
  expect(current == 0, "the caller's device is current again");
}

}  // namespace fastlin::test
