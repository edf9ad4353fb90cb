// A stand-in for NVML, compiled against the real header. It appends each change to STANDIN_CHANGES.
// STANDIN_REFUSAL is the status of every change, and STANDIN_LOCKED a lock that is there at start.
#include <nvml.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

static unsigned setting(const char* name) { return getenv(name) ? atoi(getenv(name)) : 0; }
static unsigned locked = setting("STANDIN_LOCKED"), persistent;

static nvmlReturn_t change(nvmlDevice_t gpu, const char* what, unsigned& state, unsigned value) {
  if (unsigned refusal = setting("STANDIN_REFUSAL")) return nvmlReturn_t(refusal);
  FILE* log = fopen(getenv("STANDIN_CHANGES"), "a");
  fprintf(log, "%d %s %u\n", int(intptr_t(gpu)) - 1, what, state = value);
  return fclose(log), NVML_SUCCESS;
}

#define GETTER(name, Type, value) \
  nvmlReturn_t name(nvmlDevice_t, Type* result) { return *result = value, NVML_SUCCESS; }

nvmlReturn_t nvmlInit() { return NVML_SUCCESS; }
// Every byte of the stand-in driver's UUIDs is the device plus one.
nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* gpu) {
  if (strlen(uuid) != 40 || strncmp(uuid, "GPU-0", 5)) return NVML_ERROR_NOT_FOUND;
  return *gpu = nvmlDevice_t(intptr_t(uuid[5] - '0')), NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t, nvmlClockType_t clock, unsigned* megahertz) {
  return *megahertz = clock == NVML_CLOCK_MEM ? 900 : locked ? locked : 345, NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t, nvmlClockType_t, unsigned* megahertz) { return *megahertz = 2000, NVML_SUCCESS; }
GETTER(nvmlDeviceGetPowerUsage, unsigned, 70500)
GETTER(nvmlDeviceGetEnforcedPowerLimit, unsigned, 700000)
GETTER(nvmlDeviceGetMemoryInfo, nvmlMemory_t, (nvmlMemory_t{3 << 20, 2 << 20, 1 << 20}))
GETTER(nvmlDeviceGetPersistenceMode, nvmlEnableState_t, nvmlEnableState_t(persistent))
GETTER(nvmlDeviceGetCurrentClocksEventReasons, unsigned long long,
       locked ? nvmlClocksEventReasonApplicationsClocksSetting : nvmlClocksEventReasonGpuIdle)

nvmlReturn_t nvmlDeviceSetPersistenceMode(nvmlDevice_t gpu, nvmlEnableState_t on) { return change(gpu, "persistence", persistent, on); }
nvmlReturn_t nvmlDeviceResetGpuLockedClocks(nvmlDevice_t gpu) { return change(gpu, "lock", locked, 0); }
nvmlReturn_t nvmlDeviceSetGpuLockedClocks(nvmlDevice_t gpu, unsigned least, unsigned most) {
  if (least != most) return NVML_ERROR_INVALID_ARGUMENT;
  return change(gpu, "lock", locked, least == NVML_CLOCK_LIMIT_ID_TDP ? 1100 : least);
}
