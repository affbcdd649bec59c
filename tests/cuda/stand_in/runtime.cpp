// The stand-in's runtime, which is as unforgiving as CUDA's rules allow.
//
// A stream's work runs only when something waits for it, so a missing wait gives a wrong result.
// Device memory starts as NaN, ends at a guard page, and cannot be touched outside that work.
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

using stand_in::require;
using Work = std::function<void()>;

struct CUgraph_st {
  std::vector<Work> nodes;
};
struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  struct Queue {
    std::deque<Work> pending;
    std::size_t done = 0;
  };

  int ordinal;
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
  cudaGraph_t capture = nullptr;
};

struct CUevent_st {
  std::shared_ptr<CUstream_st::Queue> queue;
  std::size_t position = 0;
};

// One for each card.
struct CUmemPoolHandle_st {
  cudaDeviceProp properties;
  int processors, shared_bytes;
  CUstream_st default_stream;
  std::size_t used = 0, reserved = 0, release_threshold = 0;
  bool has_context = false;
};

namespace {

struct Region {
  enum Kind { device, pinned } kind;
  std::size_t bytes;
  char* pages = nullptr;  // of device memory, less the guard page
  std::size_t page_bytes = 0;
};

// Never destroyed, like a real driver. Each card takes different paths through the kernels.
struct Driver {
  std::recursive_mutex mutex;
  CUmemPoolHandle_st cards[3] = {
      {{"Host stand-in for sm_90", 9, 0, std::size_t{4} << 30}, 4, 227 << 10, {0}},
      {{"Host stand-in for sm_86", 8, 6, std::size_t{4} << 30}, 5, 99 << 10, {1}},
      {{"Host stand-in for sm_75", 7, 5, std::size_t{32} << 20}, 3, 64 << 10, {2}},
  };
  std::map<const char*, Region> regions;
  std::map<std::tuple<int, stand_in::Kernel, cudaFuncAttribute>, int> attributes;
  int depth = 0;
}& driver = *new Driver;

thread_local int current = 0;
const std::size_t kPage = sysconf(_SC_PAGESIZE);

// Runs a call of the runtime, one at a time.
cudaError_t call(const auto& body) {
  const std::lock_guard lock(driver.mutex);
  body();
  return cudaSuccess;
}

const Region* region_of(const void* address, std::size_t bytes) {
  const char* first = static_cast<const char*>(address);
  auto found = driver.regions.upper_bound(first);
  if (found == driver.regions.begin()) return nullptr;
  --found;
  return first + bytes <= found->first + found->second.bytes ? &found->second : nullptr;
}

void require_on_device(const void* address, std::size_t bytes) {
  const Region* region = region_of(address, bytes);
  require(region && region->kind == Region::device, "a copy strays outside device memory");
}

void protect(int access) {
  for (const auto& [address, region] : driver.regions) {
    if (region.pages) mprotect(region.pages, region.page_bytes, access);
  }
}

void reach(const CUevent_st& event) {
  if (!event.queue || event.queue->done >= event.position) return;
  if (driver.depth++ == 0) protect(PROT_READ | PROT_WRITE);
  for (auto& queue = *event.queue; queue.done < event.position; ++queue.done) {
    queue.pending.front()();
    queue.pending.pop_front();
  }
  if (--driver.depth == 0) protect(PROT_NONE);
}

CUstream_st& resolve(cudaStream_t stream) {
  require(!stream || stream->ordinal == current,
          "a stream is used while another device is current");
  driver.cards[current].has_context = true;
  return stream ? *stream : driver.cards[current].default_stream;
}

CUevent_st end_of(const CUstream_st& stream) {
  require(!stream.capture, "something waits for a stream that is being captured");
  return {stream.queue, stream.queue->done + stream.queue->pending.size()};
}

void enqueue(cudaStream_t handle, Work work) {
  CUstream_st& stream = resolve(handle);
  if (stream.capture) return stream.capture->nodes.push_back(std::move(work));
  stream.queue->pending.push_back(std::move(work));
}

int get_context_state(int ordinal, unsigned*, int* active) {
  return call([&] { *active = driver.cards[ordinal].has_context; });
}

void unmap(void* memory) {
  const Region region = driver.regions.extract(static_cast<char*>(memory)).mapped();
  ASAN_UNPOISON_MEMORY_REGION(region.pages, kPage);
  ASAN_UNPOISON_MEMORY_REGION(region.pages + region.page_bytes - kPage, kPage);
  munmap(region.pages, region.page_bytes + kPage);
}

}  // namespace

cudaError_t cudaDriverGetVersion(int* version) {
  return call([&] { *version = CUDART_VERSION; });
}
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned) {
  require(std::strcmp(name, "cuDevicePrimaryCtxGetState") == 0, "an unknown driver function");
  return call([&] { *function = reinterpret_cast<void*>(get_context_state); });
}
cudaError_t cudaGetDeviceCount(int* count) {
  return call([&] { *count = std::size(driver.cards); });
}
cudaError_t cudaGetDevice(int* ordinal) {
  return call([&] { *ordinal = current; });
}
cudaError_t cudaSetDevice(int ordinal) {
  return call([&] { driver.cards[current = ordinal].has_context = true; });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  return call([&] { *properties = driver.cards[ordinal].properties; });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int ordinal) {
  const auto& card = driver.cards[ordinal];
  const int values[] = {card.properties.major, card.properties.minor,      card.processors,
                        card.shared_bytes,     card.properties.major >= 9, true};
  return call([&] { *value = values[which]; });
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return call([&] {
    *total = driver.cards[current].properties.totalGlobalMem;
    *free = *total - driver.cards[current].used;
  });
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return call([&] { *pool = &driver.cards[properties->location.id]; });
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr which, void* value) {
  require(which == cudaMemPoolAttrReleaseThreshold, "an attribute that cannot be set");
  return call([&] { pool->release_threshold = *static_cast<std::uint64_t*>(value); });
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr which, void* value) {
  require(which == cudaMemPoolAttrReservedMemCurrent, "an attribute that is not modelled");
  return call([&] { *static_cast<std::uint64_t*>(value) = pool->reserved; });
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, std::size_t keep) {
  return call([&] { pool->reserved = std::max(pool->used, std::min(pool->reserved, keep)); });
}

cudaError_t cudaMallocFromPoolAsync(void** memory, std::size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream) {
  const std::lock_guard lock(driver.mutex);
  require(pool == &driver.cards[resolve(stream).ordinal], "a pool is used on another device");
  if (bytes > pool->properties.totalGlobalMem - pool->used) return cudaErrorMemoryAllocation;
  pool->reserved = std::max(pool->reserved, pool->used += bytes);

  const std::size_t padded = (bytes + 63) / 64 * 64,
                    page_bytes = (padded + kPage - 1) / kPage * kPage;
  char* pages = static_cast<char*>(
      mmap(nullptr, page_bytes + kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  char* first = pages + page_bytes - padded;
  ASAN_POISON_MEMORY_REGION(pages, first - pages);
  ASAN_POISON_MEMORY_REGION(first + bytes, padded - bytes);
  driver.regions[first] = {Region::device, bytes, pages, page_bytes};
  *memory = first;
  return cudaMemsetAsync(first, 0xff, bytes, stream);
}

// The memory lasts until the stream gets here, or for as long as a graph that was captured with it.
cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  return call([&] {
    driver.cards[resolve(stream).ordinal].used -=
        driver.regions.at(static_cast<char*>(memory)).bytes;
    enqueue(stream, [owner = std::shared_ptr<void>(memory, unmap)] {});
  });
}

cudaError_t cudaMallocHost(void** memory, std::size_t bytes) {
  return call([&] {
    driver.cards[current].has_context = true;
    *memory = std::malloc(bytes);
    driver.regions[static_cast<char*>(*memory)] = {Region::pinned, bytes};
  });
}

cudaError_t cudaFreeHost(void* memory) {
  return call([&] {
    driver.regions.erase(static_cast<char*>(memory));
    std::free(memory);
  });
}

cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t stream) {
  return call([&] {
    require_on_device(memory, bytes);
    enqueue(stream, [=] { std::memset(memory, value, bytes); });
  });
}

// Ordinary host memory is treated as pinned memory is: the copy happens when the stream gets to it.
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return call([&] {
    if (kind != cudaMemcpyDeviceToHost) require_on_device(to, bytes);
    if (kind != cudaMemcpyHostToDevice) require_on_device(from, bytes);
    enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return call([&] { *stream = new CUstream_st{current}; });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return call([&] {
    reach(end_of(*stream));
    delete stream;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call([&] {
    reach(end_of(resolve(stream)));
    cudaMemPoolTrimTo(&driver.cards[current], driver.cards[current].release_threshold);
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return call([&] { enqueue(stream, [point = *event] { reach(point); }); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return call([&] { *event = new CUevent_st; });
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return call([&] { delete event; });
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call([&] { *event = end_of(resolve(stream)); });
}
cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return call([&] { reach(*event); });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  require(stream, "the default stream cannot be captured");
  return call([&] { resolve(stream).capture = new CUgraph_st; });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return call([&] { *graph = std::exchange(resolve(stream).capture, nullptr); });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long) {
  return call([&] { *executable = new CUgraphExec_st{*graph}; });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return call([&] { delete graph; });
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return call([&] { delete executable; });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return call([&] {
    for (const Work& node : executable->nodes) enqueue(stream, node);
  });
}

namespace stand_in {

int capability() {
  return 10 * driver.cards[current].properties.major + driver.cards[current].properties.minor;
}

// With so few processors, even a cluster of the portable size may not fit.
bool has_room(unsigned cluster, std::size_t shared_bytes) {
  const auto& card = driver.cards[current];
  return cluster <= card.processors * (card.shared_bytes / std::max<std::size_t>(shared_bytes, 1));
}

void set_attribute(Kernel kernel, cudaFuncAttribute which, int value) {
  call([&] { driver.attributes[{current, kernel, which}] = value; });
}

void launch(Kernel kernel, const cudaLaunchConfig_t& config, std::function<void()> thread) {
  const std::lock_guard lock(driver.mutex);
  Shape shape{config.gridDim.x, config.blockDim.x, 1, config.dynamicSmemBytes};
  if (config.numAttrs > 0) {
    shape.cooperative = config.attrs->id == cudaLaunchAttributeCooperative;
    if (!shape.cooperative) shape.cluster = config.attrs->val.clusterDim.x;
  }
  const auto& card = driver.cards[current];
  const auto allowed = [&](cudaFuncAttribute which) {
    return driver.attributes[{current, kernel, which}];
  };
  const int shared = std::max(48 << 10, allowed(cudaFuncAttributeMaxDynamicSharedMemorySize));
  const unsigned cluster = capability() < 90                                         ? 1
                           : allowed(cudaFuncAttributeNonPortableClusterSizeAllowed) ? 16
                                                                                     : 8;
  require(shape.blocks > 0 && shape.threads <= 1024 && shape.threads % 32 == 0, "an invalid grid");
  require(int(shape.shared_bytes) <= shared && shared <= card.shared_bytes,
          "too much shared memory");
  require(shape.cluster <= cluster && shape.blocks % shape.cluster == 0, "an invalid cluster");
  require(has_room(shape.cluster, shape.shared_bytes), "a cluster does not fit on the card");
  require(!shape.cooperative || int(shape.blocks) <= card.processors,
          "a cooperative grid is too large");
  enqueue(config.stream, [shape, thread = std::move(thread)] { run_grid(shape, thread); });
}

// It takes for an address any word that lies where heaps and stacks do, on a page that exists. GCC
// 12 misplaces the padding that follows a large array, so such an array must end its struct.
void check_argument(const void* argument, std::size_t bytes) {
  const std::lock_guard lock(driver.mutex);
  for (std::size_t at = 0; at + sizeof(void*) <= bytes; at += sizeof(void*)) {
    std::uintptr_t word;
    std::memcpy(&word, static_cast<const char*>(argument) + at, sizeof(word));
    if (word >> 44 < 5 || word >> 48 || region_of(reinterpret_cast<void*>(word), 0)) continue;
    // An empty array's address is that of a static placeholder.
    if (Dl_info image; dladdr(reinterpret_cast<void*>(word), &image)) continue;
    require(msync(reinterpret_cast<void*>(word / kPage * kPage), 1, MS_ASYNC) != 0,
            "a kernel is given the address of host memory");
  }
}

}  // namespace stand_in

// For the Python tests' arrays. They live on the first card, and as JAX's do, on a stream that
// fastlin does not know.
static CUstream_st& array_stream = *new CUstream_st{0};

#pragma GCC visibility push(default)
extern "C" {

void* stand_in_allocate(std::size_t bytes) {
  void* memory = nullptr;
  cudaSetDevice(0);
  cudaMallocFromPoolAsync(&memory, bytes, &driver.cards[0], &array_stream);
  return memory;
}

void stand_in_free(void* memory) { cudaFreeAsync(memory, &array_stream); }

// Only a copy to or from the host waits.
void stand_in_copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  cudaMemcpyAsync(to, from, bytes, kind, &array_stream);
  if (kind != cudaMemcpyDeviceToDevice) cudaStreamSynchronize(&array_stream);
}

void stand_in_finish_default_stream() { cudaStreamSynchronize(nullptr); }

void stand_in_hold_back_default_stream() {
  CUevent_st ready;
  cudaEventRecord(&ready, &array_stream);
  cudaStreamWaitEvent(nullptr, &ready, 0);
}
}
#pragma GCC visibility pop
