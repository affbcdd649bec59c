#include "cpu/host.hpp"

#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "cpu/costs.hpp"
#include "cpu/scratch.hpp"
#include "cpu/threads.hpp"

namespace fastlin::cpu {
namespace {

class InPlaceFeed final : public Feed {
 public:
  InPlaceFeed(const Features& features, const Targets& targets)
      : features_(features), targets_(targets) {}

  Index capacity() const override { return INT64_MAX; }
  Examples open(Selection rows) override { return {features_, targets_, rows}; }

 private:
  Features features_;
  Targets targets_;
};

// Large buffers are split among threads, which also spreads their page faults.
template <class Body>
void share_bytes(Index bytes, const Body& body) {
  if (bytes >= 2 << 20) return parallel_for(bytes, 4096, bytes / 64.0, body);
  if (bytes) body(Range{0, bytes});
}

}  // namespace

Host::Host(int vector_bytes) : vector_bytes_(vector_bytes) {}
Host::~Host() = default;

bool Host::is_host() const { return true; }
void* Host::allocate(std::size_t bytes) { return allocate_aligned(bytes); }
void Host::release(void* memory) noexcept { std::free(memory); }

void Host::zero(void* memory, std::size_t bytes) {
  share_bytes(bytes, [&](Range part) {
    std::memset(static_cast<char*>(memory) + part.begin, 0, part.size());
  });
}
void Host::upload(void* to, const void* host, std::size_t bytes) {
  share_bytes(bytes, [&](Range part) {
    std::memcpy(static_cast<char*>(to) + part.begin, static_cast<const char*>(host) + part.begin,
                part.size());
  });
}
void Host::download(void* host, const void* from, std::size_t bytes) { upload(host, from, bytes); }

std::unique_ptr<Feed> Host::feed(const Features& features, bool features_on_host,
                                 const Targets& targets, DType) {
  if (!features_on_host) throw std::invalid_argument("X is on a GPU, but the work is on the CPU");
  return std::make_unique<InPlaceFeed>(features, targets);
}

double Host::work_between_polls() const { return cost::work_between_polls(vector_bytes_); }

bool Host::takes_bf16_operands() const { return multiplies_bf16(); }

void Host::parallel(int workers, FunctionRef<const Worker&> body) {
  if (workers > 1) return run_team(workers, body);
  body(Worker{});
}

void Host::keep_team(double cycles, FunctionRef<> body) { cpu::keep_team(cycles, body); }

}  // namespace fastlin::cpu
