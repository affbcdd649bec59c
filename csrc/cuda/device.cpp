#include <atomic>

#include "cuda/backend.hpp"
#include "cuda/feed.hpp"
#include "cuda/kernels/kernels.hpp"
#include "cuda/replayer.hpp"

namespace fastlin::cuda {
namespace {

class Gpu final : public Device {
 public:
  explicit Gpu(const Stream& stream) : stream_(stream) {}

  // A handle that has had a feed ends with its fit or prediction. Single operations must not wait.
  ~Gpu() override {
    if (has_fed_) trim_anywhere(stream_);
  }

  bool is_host() const override { return false; }

  void* allocate(std::size_t bytes) override {
    return on_card([&](const Stream& stream) { return stream.allocate(bytes); });
  }
  void release(void* memory) noexcept override { release_anywhere(stream_, memory); }
  void zero(void* memory, std::size_t bytes) override {
    on_card([&](const Stream& stream) { stream.zero(memory, bytes); });
  }
  void upload(void* to, const void* host, std::size_t bytes) override {
    transfer(to, host, bytes, cudaMemcpyHostToDevice);
  }
  void download(void* host, const void* from, std::size_t bytes) override {
    transfer(host, from, bytes, cudaMemcpyDeviceToHost);
  }
  void wait() override {
    on_card([](const Stream& stream) { stream.wait(); });
  }

  std::unique_ptr<Feed> feed(const Features& features, bool features_on_host,
                             const Targets& targets, DType real) override {
    has_fed_ = true;
    return on_card([&](const Stream& stream) {
      return make_feed(*this, stream, features, features_on_host, targets, real);
    });
  }
  std::unique_ptr<Replayer> replayer() override { return make_replayer(stream_); }

  double work_between_polls() const override { return 2e9 * stream_.card.processors; }

  // As tall as a modest workspace allows: every tile costs a launch for each operation.
  Tiling tiling(const Pass& pass) const override {
    const Model& model = pass.model;
    constexpr Index kWorkspaceBytes = 128 << 20;
    Index values = 0;
    for (Index l = pass.examples.features.sparse ? 1 : 0; l <= model.layers; ++l)
      values += 2 * (model.widths[l] + 16);
    const Index most = max<Index>(kWorkspaceBytes / (values * size_of(model.real)), 128);
    const Index rows = max<Index>(pass.rows_at_once(), 1);
    return {.tile_rows = ceil_div(rows, ceil_div(rows, most))};
  }

  bool fused(const Pass& pass) override {
    return on_card([&](const Stream& stream) {
      return narrow_pass(stream, pass) || small_pass(stream, pass) || sparse_pass(stream, pass);
    });
  }

  void gather(const Gather& op) override { on_card(cuda::gather, op); }
  void convert(const Convert& op) override { on_card(cuda::convert, op); }
  void matmul(const Matmul& op) override { on_card(cuda::matmul, op); }
  void sparse_forward(const SparseLayer& op) override { on_card(cuda::sparse_forward, op); }
  void sparse_backward(const SparseLayer& op) override { on_card(cuda::sparse_backward, op); }
  void dropout(const Dropout& op) override { on_card(cuda::dropout, op); }
  void loss(const Loss& op) override { on_card(cuda::loss, op); }
  void activate(const Activate& op) override { on_card(cuda::activate, op); }
  void softmax(const Softmax& op) override { on_card(cuda::softmax, op); }
  void decide(const Decide& op) override { on_card(cuda::decide, op); }
  void update(const Update& op) override { on_card(cuda::update, op); }
  void column_statistics(const ColumnStatistics& op) override {
    on_card(cuda::column_statistics, op);
  }

 private:
  template <class Work, class... Arguments>
  std::invoke_result_t<Work, const Stream&, const Arguments&...> on_card(
      Work work, const Arguments&... arguments) const {
    const Current current(stream_.card.ordinal);
    return work(redirected(stream_), arguments...);
  }

  // An upload waits too: if the host's memory is pinned, the copy has not read it yet.
  void transfer(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) const {
    on_card([&](const Stream& stream) {
      stream.copy(to, from, bytes, kind);
      stream.wait();
    });
  }

  Stream stream_;
  std::atomic<bool> has_fed_ = false;
};

std::vector<std::string> names() {
  std::vector<std::string> all;
  for (int ordinal = 0, count = card_count(); ordinal < count; ++ordinal) {
    cudaDeviceProp card{};
    check(cudaGetDeviceProperties(&card, ordinal), "inspecting the device");
    all.emplace_back(card.name);
  }
  return all;
}

std::shared_ptr<Device> open(int ordinal, void* stream) {
  return std::make_shared<Gpu>(Stream{Card::get(ordinal), static_cast<cudaStream_t>(stream)});
}

}  // namespace

const Backend& backend() {
  static constexpr Backend kBackend{names, open};
  return kBackend;
}

}  // namespace fastlin::cuda
