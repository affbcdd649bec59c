// The CUDA runtime, checked: cards, streams and scratch memory.
#pragma once

#include <cuda_runtime.h>

#include "core/portable.hpp"

namespace fastlin::cuda {

// Throws bad_alloc for a lack of memory, and runtime_error for any other failure.
void check(cudaError_t status, const char* action);

// For destructors, which have nobody to tell. A lasting fault fails the next call too.
void ignore(cudaError_t status);

// At least 1: it throws if there is no driver or no device.
int card_count();

class Pool;

// What kernels need to know of one GPU.
struct Card {
  int ordinal = 0;
  int processors = 0;
  int shared_bytes = 0;  // the most that one block may have
  bool clusters = false;
  bool cooperative = false;
  bool tf32 = false;
  bool split_tf32 = false;  // three TF32 products are faster than one in float32
  Pool* pool = nullptr;

  static const Card& get(int ordinal);
};

// Makes a card the thread's current device for a while. Meanwhile the thread may also make calls
// that would otherwise spoil a graph capture under way in the caller's code.
class Current {
 public:
  explicit Current(int ordinal);
  Current(const Current&) = delete;
  ~Current();

 private:
  int ordinal_, previous_ = 0;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

// A source of scratch memory in place of the card's pool.
class Arena {
 public:
  virtual void* borrow(std::size_t bytes) = 0;
  virtual void give_back(void* memory) noexcept = 0;

 protected:
  ~Arena() = default;
};

// Where operations go. Its card must be current.
struct Stream {
  const Card& card;
  cudaStream_t handle = nullptr;
  Arena* arena = nullptr;

  // In stream order, and so they neither wait nor upset a graph capture.
  void* allocate(std::size_t bytes) const;
  void release(void* memory) const noexcept;
  void zero(void* memory, std::size_t bytes) const;
  void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) const;

  void wait() const;
};

// Stream::release and Pool::trim for destructors, whichever card is current.
void release_anywhere(const Stream& stream, void* memory) noexcept;
void trim_anywhere(const Stream& stream) noexcept;

// Uninitialised memory for the kernels that are launched while it lives.
template <class T>
class Scratch {
 public:
  Scratch(const Stream& stream, Index count) : stream_(stream) {
    if (count == 0) return;
    const std::size_t bytes = count * sizeof(T);
    data_ = static_cast<T*>(stream.arena ? stream.arena->borrow(bytes) : stream.allocate(bytes));
  }
  Scratch(const Scratch&) = delete;
  ~Scratch() {
    if (data_) stream_.arena ? stream_.arena->give_back(data_) : stream_.release(data_);
  }

  T* data() const { return data_; }

 private:
  const Stream& stream_;
  T* data_ = nullptr;
};

// A stream of our own, which the default stream does not wait for.
class SideStream {
 public:
  SideStream();
  SideStream(const SideStream&) = delete;
  ~SideStream();

  cudaStream_t handle() const { return handle_; }

 private:
  cudaStream_t handle_ = nullptr;
};

// A point in a stream's work. Until it is first marked, waiting for it does nothing.
class Event {
 public:
  Event();
  Event(const Event&) = delete;
  ~Event();

  void mark(const Stream& stream);
  void hold_back(const Stream& stream) const;
  void wait() const;

 private:
  cudaEvent_t handle_ = nullptr;
};

}  // namespace fastlin::cuda
