#include "cpu/scratch.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <exception>
#include <memory>
#include <new>
#include <utility>
#include <vector>

namespace fastlin::cpu {

void* allocate_aligned(std::size_t bytes) {
  constexpr std::size_t kCacheLine = 64;
  void* memory = nullptr;
  if (posix_memalign(&memory, kCacheLine, max(bytes, kCacheLine)) != 0) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  // Huge pages spare a large buffer its page faults and TLB misses. The threshold is NumPy's.
  constexpr std::uintptr_t kHugePage = 2 << 20;
  if (bytes >= 2 * kHugePage) {
    const auto skipped = -reinterpret_cast<std::uintptr_t>(memory) % kHugePage;
    madvise(static_cast<char*>(memory) + skipped, bytes - skipped, MADV_HUGEPAGE);
  }
#endif
  return memory;
}

// A block for each depth, rather than one arena: a block can grow without moving those below it.
struct Scratch::Stack {
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };
  struct Block {
    std::unique_ptr<void, Free> memory;
    std::size_t bytes = 0;
  };
  std::vector<Block> blocks;
  std::size_t depth = 0;

  static std::unique_ptr<Stack>& of_this_thread() {
    thread_local auto stack = std::make_unique<Stack>();
    return stack;
  }
};

Scratch::Space::Space() : stack_(new Stack) {}
Scratch::Space::~Space() { delete stack_; }

void Scratch::Space::swap_with_thread() {
  stack_ = std::exchange(Stack::of_this_thread(), std::unique_ptr<Stack>(stack_)).release();
}

Scratch::Scratch() : stack_(*Stack::of_this_thread()), depth_(stack_.depth) {}

Scratch::~Scratch() {
  constexpr std::size_t kLargestKept = 16 << 20;
  // A worker that fails skips its barriers, so the others may still be reading its blocks.
  for (; stack_.depth > depth_; --stack_.depth) {
    if (auto& block = stack_.blocks[stack_.depth - 1];
        block.bytes > kLargestKept && !std::uncaught_exceptions())
      block = {};
  }
}

void* Scratch::take_bytes(std::size_t bytes) {
  if (stack_.depth == stack_.blocks.size()) stack_.blocks.emplace_back();
  auto& block = stack_.blocks[stack_.depth];
#ifdef __SANITIZE_ADDRESS__
  block = {};  // an exact fit lets the sanitizer see overruns
#endif
  if (!block.memory || block.bytes < bytes) {
    block = {};
    block.memory.reset(allocate_aligned(bytes));
    block.bytes = bytes;
  }
  ++stack_.depth;
  return block.memory.get();
}

}  // namespace fastlin::cpu
