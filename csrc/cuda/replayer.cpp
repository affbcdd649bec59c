#include "cuda/replayer.hpp"

#include <bit>
#include <unordered_map>
#include <vector>

#include "core/random.hpp"
#include "cuda/kernels/kernels.hpp"

namespace fastlin::cuda {
namespace {

thread_local const Stream* redirection = nullptr;

void run_on(const Stream& stream, FunctionRef<> work) {
  struct Restore {
    ~Restore() { redirection = nullptr; }
  } restore;
  redirection = &stream;
  work();
}

template <auto kDestroy>
struct Destroy {
  void operator()(auto handle) const { ignore(kDestroy(handle)); }
};
using Graph = std::unique_ptr<CUgraph_st, Destroy<cudaGraphDestroy>>;
using Executable = std::unique_ptr<CUgraphExec_st, Destroy<cudaGraphExecDestroy>>;

// A graph's scratch memory must stay where it is, so the replayer lends its own. Work that has run
// once finds all the blocks that it needs when it is recorded.
class GraphReplayer final : public Replayer, Arena {
 public:
  explicit GraphReplayer(const Stream& stream) : stream_(stream) {}

  ~GraphReplayer() override {
    recordings_.clear();
    for (const Block& block : blocks_) release_anywhere(stream_, block.memory);
  }

  // A graph reads its rows and step states from fixed places, and leaves its loss sums in another,
  // so one graph serves for all the whole pieces of a fit.
  void run(std::uint64_t key, const Pass& pass, FunctionRef<const Pass&> descend) override {
    const Current current(stream_.card.ordinal);
    const Stream stream{stream_.card, stream_.handle, this};
    const Index height = kStepsInAGraph * pass.batch_size, terms = pass.model.terms();
    const Scratch<Index> order(stream, height);
    const Scratch<StepState> steps(stream, kStepsInAGraph);
    const Scratch<double> sums(stream, kStepsInAGraph * terms);

    Pass piece = pass;
    piece.steps = steps.data();
    piece.loss_sums = sums.data();
    const Selection rows = pass.examples.rows;
    for (Index first = 0; first < pass.step_count(); first += kStepsInAGraph) {
      const Index top = first * pass.batch_size;
      const Selection own = rows.window(top, height);
      piece.examples.rows = {order.data(), 0, own.count};
      const Index count = piece.step_count(), sum_count = count * terms;
      stage(stream, {own, order.data(), pass.steps + first, steps.data(), count});
      replay(random_bits(key, own.count), (rows.count - top) / own.count, [&] {
        redirection->zero(sums.data(), sum_count * sizeof(double));
        descend(piece);
      });
      convert(stream,
              {Matrix::packed(sums.data(), DType::float64, 1, sum_count),
               Matrix::packed(pass.loss_sums + first * terms, DType::float64, 1, sum_count), true});
    }
  }

 private:
  // Few enough to be soon recorded, and enough to hide the two launches around each replay.
  static constexpr Index kStepsInAGraph = 8;

  struct Recording {
    int direct_runs = 0;
    Executable executable;
  };
  struct Block {
    void* memory;
    std::size_t bytes;
    bool lent;
  };

  // `coming` counts this run and those that are sure to follow. The first run is never recorded:
  // it keeps the GPU busy while the second is.
  void replay(std::uint64_t key, Index coming, FunctionRef<> work) {
    constexpr Index kRunsThatPay = 4;  // making a graph costs about what a few replays save
    Recording& recording = recordings_[key];
    if (!recording.executable) {
      if (recording.direct_runs == 0 || recording.direct_runs + coming < kRunsThatPay) {
        ++recording.direct_runs;
        return run_on({stream_.card, stream_.handle, this}, work);
      }
      recording.executable = record(work);
    }
    check(cudaGraphLaunch(recording.executable.get(), stream_.handle), "launching a graph");
  }

  // On a stream of its own, since the default stream cannot be captured.
  Executable record(FunctionRef<> work) {
    const SideStream side;
    check(cudaStreamBeginCapture(side.handle(), cudaStreamCaptureModeRelaxed), "recording a graph");
    cudaGraph_t captured = nullptr;
    try {
      run_on({stream_.card, side.handle(), this}, work);
    } catch (...) {
      ignore(cudaStreamEndCapture(side.handle(), &captured));
      const Graph unfinished(captured);
      throw;
    }
    check(cudaStreamEndCapture(side.handle(), &captured), "recording a graph");
    const Graph graph(captured);
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph.get(), 0), "preparing a graph");
    return Executable(executable);
  }

  void* borrow(std::size_t bytes) override {
    bytes = std::bit_ceil(bytes);
    for (Block& block : blocks_) {
      if (block.lent || block.bytes != bytes) continue;
      block.lent = true;
      return block.memory;
    }
    blocks_.reserve(blocks_.size() + 1);
    return blocks_.emplace_back(Block{stream_.allocate(bytes), bytes, true}).memory;
  }

  void give_back(void* memory) noexcept override {
    for (Block& block : blocks_) block.lent &= block.memory != memory;
  }

  Stream stream_;
  std::vector<Block> blocks_;
  std::unordered_map<std::uint64_t, Recording> recordings_;
};

}  // namespace

std::unique_ptr<Replayer> make_replayer(const Stream& stream) {
  return std::make_unique<GraphReplayer>(stream);
}

const Stream& redirected(const Stream& stream) { return redirection ? *redirection : stream; }

}  // namespace fastlin::cuda
