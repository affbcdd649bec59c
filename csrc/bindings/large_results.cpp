#include "bindings/large_results.hpp"

#include <sys/mman.h>

#include <utility>

namespace fastlin::bindings {
namespace {

struct Block {
  void* memory = nullptr;
  std::size_t bytes = 0;
};

Block spare;  // guarded by the GIL

void unmap(const Block& block) {
  if (block.memory) munmap(block.memory, block.bytes);
}

void recycle(PyObject* capsule) {
  const Block block{PyCapsule_GetPointer(capsule, nullptr),
                    reinterpret_cast<std::size_t>(PyCapsule_GetContext(capsule))};
  const bool is_reclaimable = madvise(block.memory, block.bytes, MADV_FREE) == 0;
  unmap(is_reclaimable ? std::exchange(spare, block) : block);
}

}  // namespace

std::optional<pybind11::capsule> large_result(double size) {
  constexpr double kLeast = 32 << 20;  // below this, glibc reuses blocks itself
  if (size < kLeast || size > 0x1p60) return {};
  const auto bytes = static_cast<std::size_t>(size);
  Block block = std::exchange(spare, {});
  if (block.bytes < bytes || block.bytes - bytes > bytes / 4) {
    unmap(block);
    block = {mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
             bytes};
    if (block.memory == MAP_FAILED) return {};
#ifdef MADV_HUGEPAGE
    madvise(block.memory, bytes, MADV_HUGEPAGE);
#endif
  }
  pybind11::capsule owner(block.memory, nullptr, recycle);
  PyCapsule_SetContext(owner.ptr(), reinterpret_cast<void*>(block.bytes));
  return owner;
}

}  // namespace fastlin::bindings
