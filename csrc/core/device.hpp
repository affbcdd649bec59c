// Everything that the training loop and the single operations ask of a CPU or a GPU.
#pragma once

#include <cstddef>
#include <memory>

#include "core/function_ref.hpp"
#include "core/pass.hpp"

namespace fastlin {

class Barrier {
 public:
  virtual void wait(int worker) = 0;

 protected:
  ~Barrier() = default;
};

// One of a team whose members run the same code, each on its own share of the work.
struct Worker {
  int index = 0, count = 1;
  Barrier* barrier = nullptr;

  // Returns once every worker has called it.
  void wait() const;
  FASTLIN_INLINE Range share(Index total, Index grain = 1) const {
    return fastlin::share(total, index, count, grain);
  }
};

// Brings a data set's rows within a device's reach.
class Feed {
 public:
  virtual ~Feed();

  // The most rows that one call of `open` can serve.
  virtual Index capacity() const = 0;
  // `rows` is in host memory. The result is in the device's, and holds until the next call.
  virtual Examples open(Selection rows) = 0;
};

// Has `descend` take a descent's steps, in pieces that a device may record once and replay.
// Descents with the same `key` may differ only in their selection of rows, step states and loss
// sums.
class Replayer {
 public:
  virtual ~Replayer();
  virtual void run(std::uint64_t key, const Pass& pass, FunctionRef<const Pass&> descend);
};

// How the general path should cut up one step or evaluation.
struct Tiling {
  static constexpr Index kUnitGrain = 16;

  int workers = 1;      // threads that each take a share of the rows; with one, each kernel threads
  Index tile_rows = 1;  // rows that go through the network together
  double largest_operation = 0;  // in cycles on the host, for Device::keep_team

  // For dense rows on the host.
  bool by_columns = false;   // a tile of the features is column-major, as X is
  bool keeps_zeros = false;  // features are scaled but not centred; see Backprop
  Index panel = 0;           // if not 0, a pass with no gradient takes this many features at a time

  // For a descent on the host: each worker trains a Shard, and no kernel threads.
  bool sharded = false;
  std::uint64_t split_levels = 0;  // bit l has the workers share out widths[l], and not the rows
};

// Operations take effect in order, but only `download` and `wait` wait for them. Errors are
// standard exceptions: invalid_argument for bad input, bad_alloc, and runtime_error for the rest.
class Device {
 public:
  virtual ~Device();

  virtual bool is_host() const = 0;
  virtual void* allocate(std::size_t bytes) = 0;  // aligned to a cache line at least
  virtual void release(void* memory) noexcept = 0;
  virtual void zero(void* memory, std::size_t bytes) = 0;
  virtual void upload(void* to, const void* host, std::size_t bytes) = 0;
  virtual void download(void* host, const void* from, std::size_t bytes) = 0;
  virtual void wait();

  // The targets are packed, in host memory. The features are there too, or else on this device.
  // Both outlive the feed.
  virtual std::unique_ptr<Feed> feed(const Features&, bool features_on_host, const Targets&,
                                     DType real) = 0;
  virtual std::unique_ptr<Replayer> replayer();

  // Multiply-adds that take this device about a tenth of a second: the most to ask for between two
  // looks at Ctrl-C.
  virtual double work_between_polls() const = 0;
  // Whether a product in Precision::bf16 may have an a and a b that both hold bfloat16.
  virtual bool takes_bf16_operands() const;
  virtual Tiling tiling(const Pass&) const = 0;
  // Runs `body` on up to `workers` workers. An operation called from one of several runs on that
  // worker.
  virtual void parallel(int workers, FunctionRef<const Worker&> body);
  // Runs `body`, whose largest operation takes about `cycles`. The host keeps threads ready for all
  // its operations if that one pays for them, and otherwise runs them all on the calling thread.
  virtual void keep_team(double cycles, FunctionRef<> body);

  // Does the whole pass and returns true, or does nothing and returns false.
  virtual bool fused(const Pass&) = 0;

  virtual void gather(const Gather&) = 0;
  virtual void convert(const Convert&) = 0;
  virtual void matmul(const Matmul&) = 0;
  virtual void sparse_forward(const SparseLayer&) = 0;
  virtual void sparse_backward(const SparseLayer&) = 0;
  virtual void dropout(const Dropout&) = 0;
  virtual void loss(const Loss&) = 0;
  virtual void activate(const Activate&) = 0;
  virtual void softmax(const Softmax&) = 0;
  virtual void decide(const Decide&) = 0;
  virtual void update(const Update&) = 0;
  virtual void column_statistics(const ColumnStatistics&) = 0;

 protected:
  Device();
};

// Uninitialised device memory. The device must outlive it.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Device& device, Index count, Index item_size)
      : memory_(nullptr, Release{&device}), bytes_(checked_product(count, item_size)) {
    if (bytes_) memory_.reset(device.allocate(bytes_));
  }

  static Buffer copy_of(Device& device, const void* host, Index count, Index item_size) {
    Buffer buffer(device, count, item_size);
    device.upload(buffer.data(), host, buffer.bytes());
    return buffer;
  }

  template <class T = void>
  T* data() const {
    return static_cast<T*>(memory_.get());
  }
  std::size_t bytes() const { return bytes_; }

  // Makes room for that much, and says whether it took new memory. The contents are then lost.
  bool reserve(Device& device, Index count, Index item_size) {
    if (checked_product(count, item_size) <= bytes_) return false;
    *this = {};
    *this = {device, count, item_size};
    return true;
  }

 private:
  struct Release {
    Device* device;
    void operator()(void* memory) const { device->release(memory); }
  };

  static std::size_t checked_product(Index count, Index item_size) {
    if (count < 0 || count > INT64_MAX / item_size) throw std::bad_alloc();
    return static_cast<std::size_t>(count * item_size);
  }

  std::unique_ptr<void, Release> memory_;
  std::size_t bytes_ = 0;
};

}  // namespace fastlin
