// cudaDeviceProp's layout changes between toolkits, so it is filled here, with the real header.
#include <cuda_runtime_api.h>
#include <string.h>

static unsigned long attribute(cudaDeviceAttr which) {
  int value = 0;
  unsigned long words[12] = {(unsigned long)&value, (unsigned long)which};
  emu_call("cudaDeviceGetAttribute", words);
  return value;
}

#pragma GCC visibility push(hidden)
extern "C" cudaError_t cudaGetDeviceProperties(cudaDeviceProp* p, int) {
  memset(p, 0, sizeof *p);
  size_t available;
  unsigned long memory[12] = {(unsigned long)&available, (unsigned long)&p->totalGlobalMem};
  emu_call("cudaMemGetInfo", memory);
  unsigned long name[12] = {(unsigned long)p->name, sizeof p->name};
  emu_call("cuDeviceGetName", name);
#define SET(field, name) p->field = attribute(cudaDevAttr##name)
  SET(maxThreadsDim[0], MaxBlockDimX);
  SET(maxThreadsDim[1], MaxBlockDimY);
  SET(maxThreadsDim[2], MaxBlockDimZ);
  SET(maxGridSize[0], MaxGridDimX);
  SET(maxGridSize[1], MaxGridDimY);
  SET(maxGridSize[2], MaxGridDimZ);
  SET(major, ComputeCapabilityMajor);
  SET(minor, ComputeCapabilityMinor);
  SET(multiProcessorCount, MultiProcessorCount);
  SET(warpSize, WarpSize);
  SET(maxThreadsPerBlock, MaxThreadsPerBlock);
  SET(regsPerBlock, MaxRegistersPerBlock);
  SET(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor);
  SET(maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor);
  SET(regsPerMultiprocessor, MaxRegistersPerMultiprocessor);
  SET(sharedMemPerBlock, MaxSharedMemoryPerBlock);
  SET(totalConstMem, TotalConstantMemory);
  SET(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin);
  SET(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor);
  SET(reservedSharedMemPerBlock, ReservedSharedMemoryPerBlock);
  SET(l2CacheSize, L2CacheSize);
  SET(memoryBusWidth, GlobalMemoryBusWidth);
  SET(cooperativeLaunch, CooperativeLaunch);
  SET(clusterLaunch, ClusterLaunch);
  SET(unifiedAddressing, UnifiedAddressing);
  SET(concurrentKernels, ConcurrentKernels);
  SET(persistingL2CacheMaxSize, MaxPersistingL2CacheSize);
  SET(accessPolicyMaxWindowSize, MaxAccessPolicyWindowSize);
  SET(globalL1CacheSupported, GlobalL1CacheSupported);
  SET(localL1CacheSupported, LocalL1CacheSupported);
  SET(memoryPoolsSupported, MemoryPoolsSupported);
  SET(canMapHostMemory, CanMapHostMemory);
  SET(managedMemory, ManagedMemory);
  SET(concurrentManagedAccess, ConcurrentManagedAccess);
  return cudaSuccess;
}

namespace at {
namespace cuda {
cudaDeviceProp* getCurrentDeviceProperties() {
  static cudaDeviceProp properties;
  cudaGetDeviceProperties(&properties, 0);
  return &properties;
}
cudaDeviceProp* getDeviceProperties(signed char) { return getCurrentDeviceProperties(); }
}  // namespace cuda
}  // namespace at
#pragma GCC visibility pop
