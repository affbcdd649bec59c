#include "cuda/pool.hpp"

#include "cuda/runtime.hpp"

namespace fastlin::cuda {

Pool::Pool(int ordinal) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = ordinal;
  check(cudaMemPoolCreate(&handle_, &properties), "creating a memory pool");
  follow_use();
}

void* Pool::allocate(std::size_t bytes, cudaStream_t stream) {
  void* memory = nullptr;
  check(cudaMallocFromPoolAsync(&memory, bytes, handle_, stream), "allocating memory");
  const std::lock_guard lock(mutex_);
  used_ += sizes_[memory] = bytes;
  follow_use();
  return memory;
}

void Pool::release(void* memory, cudaStream_t stream) noexcept {
  {  // first, since another thread may be given this address as soon as it is free
    const std::lock_guard lock(mutex_);
    if (const auto entry = sizes_.extract(memory)) used_ -= entry.mapped();
    follow_use();
  }
  ignore(cudaFreeAsync(memory, stream));
}

void Pool::trim(cudaStream_t stream) {
  std::unique_lock lock(mutex_);
  const std::size_t keep = threshold_;
  lock.unlock();
  if (reserved_bytes() <= keep) return;
  check(cudaStreamSynchronize(stream), "waiting for the device");
  check(cudaMemPoolTrimTo(handle_, keep), "giving back memory");
}

std::size_t Pool::reserved_bytes() const {
  std::uint64_t bytes = 0;
  check(cudaMemPoolGetAttribute(handle_, cudaMemPoolAttrReservedMemCurrent, &bytes),
        "inspecting a memory pool");
  return bytes;
}

// In coarse steps, which spare small calls a call to the driver.
void Pool::follow_use() noexcept {
  constexpr std::uint64_t kGrain = 32 << 20;
  const std::uint64_t wanted = used_ / kGrain * kGrain + kSpareBytes;
  if (wanted == threshold_) return;
  threshold_ = wanted;
  ignore(cudaMemPoolSetAttribute(handle_, cudaMemPoolAttrReleaseThreshold, &threshold_));
}

}  // namespace fastlin::cuda
