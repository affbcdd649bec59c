// Usage: cuda_tests [cases of each test] [one device's ordinal]
#include <cstdio>
#include <cstdlib>
#include <memory_resource>

#include "arrays.hpp"
#include "cuda/backend.hpp"
#include "cuda/runtime.hpp"
#include "gpu_tests.hpp"

using namespace fastlin;
using namespace fastlin::test;

namespace {

// Puts the tests' operands where both the host and the GPU can reach them.
class PinnedMemory final : public std::pmr::memory_resource {
  void* do_allocate(std::size_t bytes, std::size_t) override {
    void* memory = nullptr;
    cuda::check(cudaMallocHost(&memory, bytes), "allocating an operand");
    return memory;
  }
  void do_deallocate(void* memory, std::size_t, std::size_t) override { cudaFreeHost(memory); }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

// It must come before any other use of CUDA.
void leaves_an_unused_card_alone() {
  cuda::backend().open(1, nullptr);
  int current = -1;
  cudaGetDevice(&current);
  expect(current == 1, "using card 1 does not start card 0");
  cudaSetDevice(0);
}

}  // namespace

int main(int argc, char** argv) try {
  const int cases = argc > 1 ? std::atoi(argv[1]) : 100;
  const auto names = cuda::backend().names();
  if (names.size() > 1) leaves_an_unused_card_alone();
  PinnedMemory pinned;
  std::pmr::set_default_resource(&pinned);

  bool passed = true;
  for (ordinal = 0; ordinal < std::ssize(names); ++ordinal) {
    if (argc > 2 && ordinal != std::atoi(argv[2])) continue;
    const auto device = cuda::backend().open(ordinal, nullptr);
    passed &= run_tests(kDeviceTests, *device, names[ordinal].c_str(), cases);
    passed &= run_tests(kGpuTests, *device, names[ordinal].c_str(), (cases + 1) / 2);
    if (ordinal == 0) passed &= run_tests(kSingleTests, *device, names[0].c_str(), 1);
  }
  return !passed;
} catch (const std::exception& error) {
  std::printf("%s\n", error.what());
  return 1;
}
