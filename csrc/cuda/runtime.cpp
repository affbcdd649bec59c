#include "cuda/runtime.hpp"

#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

#include "cuda/kernels/kernels.hpp"
#include "cuda/pool.hpp"

namespace fastlin::cuda {
namespace {

std::string version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

// Only the driver can say this without making one.
bool has_context(int ordinal) {
  using GetState = int(int device, unsigned* flags, int* active);
  static GetState* const get_state = [] {
    const char* name = "cuDevicePrimaryCtxGetState";
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    ignore(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault));
#else
    ignore(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault));
#endif
    return reinterpret_cast<GetState*>(function);
  }();
  unsigned flags = 0;
  int active = 1;
  if (get_state) get_state(ordinal, &flags, &active);
  return active;
}

Card inspect(int ordinal) {
  if (const int count = card_count(); ordinal >= count) {
    throw std::runtime_error("there is no CUDA device " + std::to_string(ordinal) +
                             ": the driver lists " + std::to_string(count));
  }
  const Current current(ordinal);
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, ordinal), "inspecting the device");
    return value;
  };
  const int capability = 10 * attribute(cudaDevAttrComputeCapabilityMajor) +
                         attribute(cudaDevAttrComputeCapabilityMinor);
  // Code that was built for an older card lacks this one's newer instructions.
  const int usable = min(capability, compiled_architecture());
  return {
      .ordinal = ordinal,
      .processors = attribute(cudaDevAttrMultiProcessorCount),
      .shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
      .clusters = usable >= 90 && attribute(cudaDevAttrClusterLaunch),
      .cooperative = attribute(cudaDevAttrCooperativeLaunch) != 0,
      .tf32 = usable >= 80,
      // Only the data-centre chips run TF32 at over three times their float32 rate.
      .split_tf32 = usable >= 80 && (capability == 80 || capability == 90 || capability / 10 == 10),
      .pool = new Pool(ordinal),
  };
}

void clean_up(const Stream& stream, auto work) noexcept {
  try {
    const Current current(stream.card.ordinal);
    work();
  } catch (const std::exception&) {
    // CUDA has failed for good or is shutting down, and takes the memory with it.
  }
}

}  // namespace

void ignore(cudaError_t status) {
  if (status != cudaSuccess) cudaGetLastError();
}

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  ignore(status);
  if (status == cudaErrorMemoryAllocation) throw std::bad_alloc();
  throw std::runtime_error(std::string("CUDA failed while ") + action + ": " +
                           cudaGetErrorString(status));
}

int card_count() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return count;
  ignore(status);

  int driver = 0;
  ignore(cudaDriverGetVersion(&driver));
  if (driver == 0 || status == cudaErrorStubLibrary) {
    throw std::runtime_error("CUDA needs an NVIDIA driver, and none is installed");
  }
  if (status == cudaErrorInsufficientDriver) {
    throw std::runtime_error("the NVIDIA driver supports CUDA " + version_text(driver) +
                             ", but fastlin was built with CUDA " + version_text(CUDART_VERSION));
  }
  if (status != cudaErrorNoDevice) check(status, "starting");
  throw std::runtime_error("the NVIDIA driver finds no CUDA device (see CUDA_VISIBLE_DEVICES)");
}

const Card& Card::get(int ordinal) {
  static std::mutex mutex;
  // Never destroyed: a model may free its buffers while the process exits.
  static auto& cards = *new std::map<int, Card>;
  const std::lock_guard lock(mutex);
  if (!cards.contains(ordinal)) cards.emplace(ordinal, inspect(ordinal));
  return cards.at(ordinal);
}

Current::Current(int ordinal) : ordinal_(ordinal) {
  check(cudaGetDevice(&previous_), "reading the current device");
  if (previous_ != ordinal) check(cudaSetDevice(ordinal), "selecting the device");
  check(cudaThreadExchangeStreamCaptureMode(&mode_), "setting the capture mode");
}

Current::~Current() {
  ignore(cudaThreadExchangeStreamCaptureMode(&mode_));
  // Device 0 is current by default, and selecting it would take hundreds of megabytes there for a
  // context, in every process of a job that gives each its own card.
  if (previous_ != ordinal_ && has_context(previous_)) ignore(cudaSetDevice(previous_));
}

void* Stream::allocate(std::size_t bytes) const { return card.pool->allocate(bytes, handle); }

void Stream::release(void* memory) const noexcept { card.pool->release(memory, handle); }

void release_anywhere(const Stream& stream, void* memory) noexcept {
  clean_up(stream, [&] { stream.release(memory); });
}

void trim_anywhere(const Stream& stream) noexcept {
  clean_up(stream, [&] { stream.card.pool->trim(stream.handle); });
}

void Stream::zero(void* memory, std::size_t bytes) const {
  if (bytes) check(cudaMemsetAsync(memory, 0, bytes, handle), "clearing memory");
}

void Stream::copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) const {
  if (bytes) check(cudaMemcpyAsync(to, from, bytes, kind, handle), "copying memory");
}

void Stream::wait() const { check(cudaStreamSynchronize(handle), "waiting for the device"); }

SideStream::SideStream() {
  check(cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking), "creating a stream");
}
SideStream::~SideStream() { ignore(cudaStreamDestroy(handle_)); }

Event::Event() {
  check(cudaEventCreateWithFlags(&handle_, cudaEventDisableTiming), "creating an event");
}
Event::~Event() { ignore(cudaEventDestroy(handle_)); }

void Event::mark(const Stream& stream) {
  check(cudaEventRecord(handle_, stream.handle), "recording an event");
}
void Event::hold_back(const Stream& stream) const {
  check(cudaStreamWaitEvent(stream.handle, handle_, 0), "ordering two streams");
}
void Event::wait() const { check(cudaEventSynchronize(handle_), "waiting for an event"); }

}  // namespace fastlin::cuda
