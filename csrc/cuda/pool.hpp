#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <mutex>
#include <unordered_map>

namespace fastlin::cuda {

// A card's stream-ordered memory. It keeps some freed memory for the next call, and gives the rest
// back to the driver, where other libraries can have it.
//
// The driver does that at any wait, for whatever a pool holds beyond a threshold. Since that counts
// memory in use too, the threshold follows the use: else every wait beside a large X would unmap
// the scratch memory.
class Pool {
 public:
  static constexpr std::size_t kSpareBytes = 256 << 20;

  // The card must be current, for every method.
  explicit Pool(int ordinal);

  void* allocate(std::size_t bytes, cudaStream_t stream);
  void release(void* memory, cudaStream_t stream) noexcept;

  // Gives back the excess now. If there is any, it waits for what `stream` has released.
  void trim(cudaStream_t stream);
  std::size_t reserved_bytes() const;

 private:
  void follow_use() noexcept;

  cudaMemPool_t handle_ = nullptr;
  std::mutex mutex_;
  std::unordered_map<void*, std::size_t> sizes_;
  std::uint64_t used_ = 0, threshold_ = 0;
};

}  // namespace fastlin::cuda
