// A stand-in for libcuda.so.1 with two devices. It injects as the real one does. A kernel is only a
// stretch of time, which it reports to the stand-in CUPTI if that is loaded.
#include <cuda.h>
#include <dlfcn.h>
#include <time.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "activity.h"

static int physical(CUdevice device) { return setting("STANDIN_REVERSED", 0) ? 1 - device : device; }

// A context's handle is its device plus one.
static thread_local std::vector<uintptr_t> stack;
static std::atomic<uint64_t> busy_until[3];
static bool started, retained[2];
static uintptr_t current() { return stack.empty() ? 0 : stack.back(); }

template <class... Arguments> static void tell_cupti(const char* function, Arguments... arguments) {
  if (void* cupti = dlopen("libcupti.so.13", RTLD_NOW | RTLD_NOLOAD))
    ((void (*)(Arguments...))dlsym(cupti, function))(arguments...);
}

extern "C" {
// The script's side. Each spin of a million cycles or more raises the clock by `standin_waking`.
long standin_megahertz = 2000, standin_waking = 0, standin_fault = 0;

thread_local double standin_rates[6];
void standin_set_rates(const double* rates) { std::copy_n(rates, 6, standin_rates); }

// Only the first `reported` of its nanoseconds are in the record.
void standin_run(const char* name, long nanos, long reported, long graph, long status) {
  tell_cupti("standin_enter", name, current());
  const uint64_t start = std::max(now(), busy_until[current()].load());
  Activity activity = {current() - 1, start, start + reported};
  std::copy_n(standin_rates, 6, activity.rates);
  if (!status) busy_until[current()] = start + nanos, activity.publish();
  tell_cupti("standin_exit", &activity, graph, status);
}

CUresult cuInit(unsigned) {
  if (const char* path = started ? nullptr : getenv("CUDA_INJECTION64_PATH"))
    ((int (*)())dlsym(dlopen(path, RTLD_NOW), "InitializeInjection"))();
  return started = true, CUDA_SUCCESS;
}
CUresult cuGetErrorName(CUresult, const char** name) { return *name = "STANDIN_ERROR", CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return *version = setting("STANDIN_DRIVER", 13000), CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) { return *count = setting("STANDIN_DEVICES", 2), started ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  return snprintf(name, size, "Stand-in %d%s", physical(device), getenv("STANDIN_MIG") ? " MIG 1g.10gb" : ""), CUDA_SUCCESS;
}
CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  return memset(uuid, 1 + physical(device), sizeof *uuid), CUDA_SUCCESS;
}
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return *bytes = 8ull << 30, CUDA_SUCCESS; }
// Those that are not listed give their own number, so that a mix-up shows.
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  const std::map<int, int> known = {{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, setting("STANDIN_COMPUTE_MAJOR", 9)},
                                    {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
                                    {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 2000000},
                                    {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 1000000},
                                    {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 4000}};
  const std::map<int, int> hopper = {{CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
                                     {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 132},
                                     {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
                                     {CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, 32},
                                     {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 65536},
                                     {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 228 << 10},
                                     {CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK, 1024},
                                     {133, setting("STANDIN_MPS", 0)}};
  if (getenv("STANDIN_HOPPER") && hopper.count(attribute)) return *value = hopper.at(attribute), CUDA_SUCCESS;
  return *value = known.count(attribute) ? known.at(attribute) : attribute, CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  if (!std::exchange(retained[device], true)) tell_cupti("standin_resource", 1, uintptr_t(device + 1));
  return *context = CUcontext(uintptr_t(device + 1)), CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned*, int* active) { return *active = retained[device], CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext* context) { return *context = CUcontext(current()), CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) { return stack.push_back(uintptr_t(context)), CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext*) { return stack.pop_back(), CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) {
  if (!stack.empty()) stack.pop_back();
  return cuCtxPushCurrent(context);
}
CUresult cuCtxGetDevice(CUdevice* device) { return *device = current() - 1, CUDA_SUCCESS; }
CUresult cuCtxSynchronize() {
  while (now() < busy_until[current()]) {}
  return current() ? CUresult(standin_fault) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuLibraryLoadData(CUlibrary*, const void*, CUjit_option*, void**, unsigned, CUlibraryOption*, void**, unsigned) { return CUDA_SUCCESS; }
CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary, const char* name) { return *kernel = CUkernel(strdup(name)), CUDA_SUCCESS; }
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction) {
  return *value = attribute == CU_FUNC_ATTRIBUTE_PTX_VERSION ? 86 : 0, CUDA_SUCCESS;
}
CUresult cuMemAlloc(CUdeviceptr*, size_t) { return CUresult(setting("STANDIN_ALLOCATION_STATUS", 0)); }
CUresult cuMemFree(CUdeviceptr) { return CUDA_SUCCESS; }
CUresult cuLaunchKernel(CUfunction kernel, unsigned blocks, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream, void** arguments, void**) {
  const long cycles = std::string((char*)kernel) == "kernscope_spin" ? *(long*)arguments[0] : 20000;
  long nanos = 500 + cycles * 1000 / standin_megahertz;
  if (getenv("STANDIN_HOPPER")) standin_rates[0] = 1, standin_rates[4] = 800, nanos = blocks * 4096l / setting("STANDIN_READ_RATE", 800);
  if (cycles >= 1000000) standin_megahertz = std::min(2000l, standin_megahertz + standin_waking);
  return standin_run((char*)kernel, nanos, nanos, 0, 0), CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned) { return *event = CUevent(new uint64_t), CUDA_SUCCESS; }
CUresult cuEventDestroy(CUevent event) { return delete (uint64_t*)event, CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent event, CUstream) { return *(uint64_t*)event = std::max(now(), busy_until[current()].load()), CUDA_SUCCESS; }
CUresult cuEventSynchronize(CUevent) { return cuCtxSynchronize(); }
}

// CUDA 13's header renames this one.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* millis, CUevent start, CUevent end) {
  return *millis = (*(uint64_t*)end - *(uint64_t*)start) / 1e6, CUDA_SUCCESS;
}

// Only a real GPU tests these.
#define ABSENT(name) asm(".globl " #name "\n.type " #name ", @function\n" #name ": ud2");
ABSENT(cuMemcpyHtoD_v2) ABSENT(cuMemcpyDtoH_v2) ABSENT(cuStreamBeginCapture_v2) ABSENT(cuStreamEndCapture)
ABSENT(cuGraphInstantiateWithFlags) ABSENT(cuGraphLaunch) ABSENT(cuGraphDestroy) ABSENT(cuGraphExecDestroy)
