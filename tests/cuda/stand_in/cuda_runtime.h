// A stand-in for as much of CUDA as csrc/cuda uses, so that its kernels can run on a CPU. It checks
// their logic and their use of the runtime. It says nothing of speed, or of a real card's compiler.
#pragma once

#include <math.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <tuple>

#include "fibers.hpp"

#define CUDART_VERSION 13000

// The language.

#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)

inline void __syncthreads() { stand_in::meet(stand_in::Scope::block); }
inline int __syncthreads_and(int vote) { return stand_in::meet(stand_in::Scope::block, vote); }
inline void __syncwarp() { stand_in::meet(stand_in::Scope::warp); }

template <class T>
T __shfl_xor_sync(unsigned, T value, int mask) {
  std::memcpy(&value, &stand_in::exchange(&value, sizeof(T))[threadIdx.x % 32 ^ mask], sizeof(T));
  return value;
}

// Fibers take turns, so plain operations are atomic. There are none for floats, on purpose.
template <std::integral T>
void atomicAdd(T* at, T value) {
  *at += value;
}
template <std::integral T>
void atomicMax(T* at, T value) {
  if (value > *at) *at = value;
}
inline void atomicOr(int* at, int value) { *at |= value; }

inline int __clz(int value) { return std::countl_zero(unsigned(value)); }
inline int __clzll(long long value) { return std::countl_zero(std::uint64_t(value)); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline double __longlong_as_double(long long bits) { return std::bit_cast<double>(bits); }
inline long long __double_as_longlong(double value) { return std::bit_cast<long long>(value); }

// The runtime.

enum cudaError_t {
  cudaSuccess,
  cudaErrorMemoryAllocation,
  cudaErrorInvalidConfiguration,
  cudaErrorInsufficientDriver,
  cudaErrorStubLibrary,
  cudaErrorNoDevice,
};
enum cudaDeviceAttr {
  cudaDevAttrComputeCapabilityMajor,
  cudaDevAttrComputeCapabilityMinor,
  cudaDevAttrMultiProcessorCount,
  cudaDevAttrMaxSharedMemoryPerBlockOptin,
  cudaDevAttrClusterLaunch,
  cudaDevAttrCooperativeLaunch,
};
enum cudaFuncAttribute {
  cudaFuncAttributeMaxDynamicSharedMemorySize,
  cudaFuncAttributeNonPortableClusterSizeAllowed,
};
enum cudaMemPoolAttr { cudaMemPoolAttrReleaseThreshold, cudaMemPoolAttrReservedMemCurrent };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum cudaStreamCaptureMode { cudaStreamCaptureModeGlobal, cudaStreamCaptureModeRelaxed };
enum cudaLaunchAttributeID { cudaLaunchAttributeCooperative, cudaLaunchAttributeClusterDimension };
inline constexpr int cudaMemAllocationTypePinned = 1, cudaMemLocationTypeDevice = 1,
                     cudaStreamNonBlocking = 1, cudaEventDisableTiming = 1, cudaEnableDefault = 0;

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
using cudaGraph_t = struct CUgraph_st*;
using cudaGraphExec_t = struct CUgraphExec_st*;
using cudaMemPool_t = struct CUmemPoolHandle_st*;

struct cudaDeviceProp {
  const char* name;
  int major, minor;
  std::size_t totalGlobalMem;
};
struct cudaFuncAttributes {
  int ptxVersion;
};
struct cudaMemPoolProps {
  int allocType;
  struct {
    int type, id;
  } location;
};
struct cudaLaunchAttribute {
  cudaLaunchAttributeID id;
  union {
    int cooperative;
    struct {
      unsigned x, y, z;
    } clusterDim;
  } val;
};
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  std::size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "an error of the stand-in"; }
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDevice(int* ordinal);
cudaError_t cudaSetDevice(int ordinal);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int ordinal);

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total);
cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties);
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void* value);
cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t, cudaMemPoolAttr, void* value);
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t, std::size_t keep);
cudaError_t cudaMallocFromPoolAsync(void** memory, std::size_t bytes, cudaMemPool_t, cudaStream_t);
cudaError_t cudaFreeAsync(void* memory, cudaStream_t);
cudaError_t cudaMallocHost(void** memory, std::size_t bytes);
cudaError_t cudaFreeHost(void* memory);
cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t);
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind,
                            cudaStream_t);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t*, unsigned);
cudaError_t cudaStreamDestroy(cudaStream_t);
cudaError_t cudaStreamSynchronize(cudaStream_t);
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t*, unsigned);
cudaError_t cudaEventDestroy(cudaEvent_t);
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t);
cudaError_t cudaEventSynchronize(cudaEvent_t);

inline cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) {
  return cudaSuccess;
}
cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode);
cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t*);
cudaError_t cudaGraphDestroy(cudaGraph_t);
cudaError_t cudaGraphInstantiate(cudaGraphExec_t*, cudaGraph_t, unsigned long long);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t);
cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t);

namespace stand_in {

using Kernel = void (*)();

int capability();  // of the current device, such as 90
bool has_room(unsigned cluster, std::size_t shared_bytes);
void set_attribute(Kernel, cudaFuncAttribute, int value);
void launch(Kernel, const cudaLaunchConfig_t&, std::function<void()> thread);
// Aborts if a kernel's argument holds the address of ordinary host memory.
void check_argument(const void* argument, std::size_t bytes);
void check_argument(auto argument) {
  __builtin_clear_padding(&argument);
  check_argument(&argument, sizeof(argument));
}

}  // namespace stand_in

inline cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, auto*) {
  attributes->ptxVersion = stand_in::capability();
  return cudaSuccess;
}

inline cudaError_t cudaFuncSetAttribute(auto* kernel, cudaFuncAttribute which, int value) {
  stand_in::set_attribute(reinterpret_cast<stand_in::Kernel>(kernel), which, value);
  return cudaSuccess;
}

inline cudaError_t cudaOccupancyMaxActiveClusters(int* clusters, auto*,
                                                  const cudaLaunchConfig_t* config) {
  *clusters = stand_in::has_room(config->attrs->val.clusterDim.x, config->dynamicSmemBytes);
  return cudaSuccess;
}

template <class... Parameters>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               std::type_identity_t<Parameters>... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 4096);
  (stand_in::check_argument(arguments), ...);
  stand_in::launch(reinterpret_cast<stand_in::Kernel>(kernel), *config,
                   [=] { kernel(arguments...); });
  return cudaSuccess;
}
