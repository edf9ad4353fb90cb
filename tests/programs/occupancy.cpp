// Reads lines of threads, registers and shared bytes, and prints how many such blocks NVIDIA's own
// calculator puts on one SM of Hopper.
#include <cuda_occupancy.h>

#include <cstdio>

int main() {
  cudaOccDeviceProp device;
  device.computeMajor = 9, device.numSms = 132, device.warpSize = 32;
  device.maxThreadsPerBlock = 1024, device.maxThreadsPerMultiprocessor = 2048;
  device.regsPerBlock = device.regsPerMultiprocessor = 65536;
  device.sharedMemPerBlock = 48 << 10, device.sharedMemPerBlockOptin = 227 << 10;
  device.sharedMemPerMultiprocessor = 228 << 10, device.reservedSharedMemPerBlock = 1024;
  cudaOccFuncAttributes kernel;
  kernel.maxThreadsPerBlock = 1024, kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
  kernel.maxDynamicSharedSizeBytes = 227 << 10;
  cudaOccDeviceState state;
  for (int threads, shared; scanf("%d %d %d", &threads, &kernel.numRegs, &shared) == 3;) {
    cudaOccResult result;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, threads, shared)) return 1;
    printf("%d\n", result.activeBlocksPerMultiprocessor);
  }
}
