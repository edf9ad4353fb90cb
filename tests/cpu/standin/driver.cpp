// A stand-in for libcuda.so.1 with two devices. It injects as the real one does, and runs nothing.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

static int setting(const char* name, int otherwise) {
  return getenv(name) ? atoi(getenv(name)) : otherwise;
}
static int physical(CUdevice device) { return setting("STANDIN_REVERSED", 0) ? 1 - device : device; }

extern "C" {
CUresult cuInit(unsigned) {
  if (const char* path = getenv("CUDA_INJECTION64_PATH"))
    ((int (*)())dlsym(dlopen(path, RTLD_NOW), "InitializeInjection"))();
  return CUDA_SUCCESS;
}
CUresult cuDriverGetVersion(int* version) { return *version = setting("STANDIN_DRIVER", 13000), CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) { return *count = 2, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  return snprintf(name, size, "Stand-in %d", physical(device)), CUDA_SUCCESS;
}
CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  return memset(uuid, 1 + physical(device), sizeof *uuid), CUDA_SUCCESS;
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute, CUdevice) {
  return *value = setting("STANDIN_COMPUTE_MAJOR", 9), CUDA_SUCCESS;
}
}

// The agent must never call these.
#define ABSENT(name) asm(".globl " #name "\n.type " #name ", @function\n" #name ": ud2");
ABSENT(cuGetErrorName) ABSENT(cuDevicePrimaryCtxRetain) ABSENT(cuDevicePrimaryCtxRelease_v2)
ABSENT(cuCtxSetCurrent) ABSENT(cuModuleLoadData) ABSENT(cuModuleGetFunction) ABSENT(cuMemAlloc_v2)
ABSENT(cuMemFree_v2) ABSENT(cuMemcpyHtoD_v2) ABSENT(cuMemcpyDtoH_v2) ABSENT(cuLaunchKernel)
