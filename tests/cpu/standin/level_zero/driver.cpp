// A Level Zero driver for the real loader: one GPU, and with STANDIN_TILES, two tiles in it.
//
// The GPU has STANDIN_UUID, and STANDIN_FAIL is a call to fail. It aborts a program that breaks the
// specification's rules.
#include <fcntl.h>
#include <level_zero/ze_ddi.h>
#include <level_zero/zes_ddi.h>
#include <level_zero/zet_ddi.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

constexpr uint64_t TICKS_PER_SECOND = 19200000;
struct Change { double time, active, stall; };

static uint64_t now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000ul + time.tv_nsec;
}
static bool is_last(uintptr_t device) { return device == (getenv("STANDIN_TILES") ? 3 : 1); }

template <class Handle> static ze_result_t list(uint32_t* count, Handle* handles, uintptr_t first, uint32_t all) {
  *count = *count ? std::min(*count, all) : all;
  for (uint32_t i = 0; handles && i < *count; i++) handles[i] = Handle(first + i);
  return ZE_RESULT_SUCCESS;
}

#define CALL(name, ...)                 \
  static ze_result_t name(__VA_ARGS__) { \
    if (getenv("STANDIN_FAIL") && !strcmp(getenv("STANDIN_FAIL"), #name)) return ZE_RESULT_ERROR_UNKNOWN;
#define REQUIRE(...) if (!(__VA_ARGS__)) fprintf(stderr, "broken rule: %s\n", #__VA_ARGS__), abort();
#define DONE return ZE_RESULT_SUCCESS; }

CALL(init, ze_init_flags_t) DONE
CALL(drivers, uint32_t* count, ze_driver_handle_t* all) return list(count, all, 1, 1); }
CALL(devices, ze_driver_handle_t, uint32_t* count, ze_device_handle_t* all) return list(count, all, 1, 1); }
CALL(tiles, ze_device_handle_t it, uint32_t* count, ze_device_handle_t* all) return list(count, all, 2, getenv("STANDIN_TILES") && uintptr_t(it) == 1 ? 2 : 0); }
CALL(device_properties, ze_device_handle_t device, ze_device_properties_t* it)
  REQUIRE(!it->pNext)
  it->timerResolution = it->stype == ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2 ? TICKS_PER_SECOND : 52;
  it->timestampValidBits = 36, it->kernelTimestampValidBits = 32;
  it->numSlices = 4, it->numSubslicesPerSlice = 5, it->coreClockRate = 2400, it->maxMemAllocSize = 1ul << 30;
  strcpy(it->name, "Stand-in Xe");
  for (int i = 0; i < 16; i++) sscanf(getenv("STANDIN_UUID") + 2 * i, "%2hhx", it->uuid.id + i);
  it->uuid.id[15] += uintptr_t(device) == 1 ? 0 : uintptr_t(device);
DONE
CALL(driver_properties, ze_driver_handle_t, ze_driver_properties_t* it)
  REQUIRE(it->stype == ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES)
  it->driverVersion = 0x01030000 + 31000;
DONE
CALL(compute_properties, ze_device_handle_t, ze_device_compute_properties_t* it)
  REQUIRE(it->stype == ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES)
  it->maxTotalGroupSize = 1024, it->maxSharedLocalMemory = 65536;
DONE
CALL(memory_properties, ze_device_handle_t, uint32_t* count, ze_device_memory_properties_t* it)
  *count = 1;
  if (it) it->totalSize = 12ul << 30, it->maxClockRate = 2375, it->maxBusWidth = 192;
DONE
CALL(cache_properties, ze_device_handle_t, uint32_t* count, ze_device_cache_properties_t* it)
  *count = 1;
  if (it) it->cacheSize = 18 << 20;
DONE
// The first group only copies.
CALL(queue_groups, ze_device_handle_t, uint32_t* count, ze_command_queue_group_properties_t* it)
  *count = 2;
  if (it) it[0].flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY, it[1].flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE;
DONE

#include "commands.h"
#include "metrics.h"

// A newer loader's tables go on past the end of our headers' ones.
static bool is_recent;
template <class Table, class Function> static void recent(Table& table, int place, Function* function) {
  if (is_recent) ((Function**)&table)[place] = function;
}

// The loader asks for every table, and the build lists them in tables.h.
template <class Table> static void fill(Table&) {}
static void fill(ze_global_dditable_t& it) { it.pfnInit = init; }
static void fill(ze_driver_dditable_t& it) { it.pfnGet = drivers, it.pfnGetProperties = driver_properties, it.pfnGetExtensionFunctionAddress = extension; }
static void fill(ze_device_dditable_t& it) {
  it.pfnGet = devices, it.pfnGetSubDevices = tiles, it.pfnGetProperties = device_properties, it.pfnGetComputeProperties = compute_properties;
  it.pfnGetMemoryProperties = memory_properties, it.pfnGetCacheProperties = cache_properties;
  it.pfnGetCommandQueueGroupProperties = queue_groups, it.pfnGetGlobalTimestamps = global_timestamps;
  recent(it, 22, wait_for_device);
}
static void fill(ze_context_dditable_t& it) { it.pfnCreate = create_context, it.pfnDestroy = destroy_context; }
static void fill(ze_command_queue_dditable_t& it) { it = {create_queue, destroy_queue, execute, wait_for_queue}; }
static void fill(ze_command_list_dditable_t& it) {
  it.pfnCreate = create_list, it.pfnCreateImmediate = create_immediate, it.pfnDestroy = destroy_list, it.pfnClose = close_list, it.pfnReset = reset_list;
  it.pfnAppendLaunchKernel = it.pfnAppendLaunchCooperativeKernel = it.pfnAppendLaunchKernelIndirect = launch;
  it.pfnAppendLaunchMultipleKernelsIndirect = launch_several;
  it.pfnAppendMemoryCopy = copy, it.pfnAppendMemoryFill = fill_memory, it.pfnAppendMemoryCopyRegion = copy_region;
  it.pfnAppendMemoryCopyFromContext = copy_from_context, it.pfnAppendImageCopyToMemory = copy_image_out;
  it.pfnAppendBarrier = barrier, it.pfnAppendWaitOnEvents = append_wait, it.pfnAppendEventReset = append_reset;
  it.pfnAppendQueryKernelTimestamps = append_query;
  recent(it, 28, wait_for_list), recent(it, 29, device_of_list), recent(it, 30, context_of_list), recent(it, 33, is_immediate);
  recent(it, 37, launch_with_arguments);
}
static void fill(ze_event_pool_dditable_t& it) { it.pfnCreate = create_pool, it.pfnDestroy = destroy_pool; }
static void fill(ze_event_dditable_t& it) { it = {create_event, destroy_event, signal_event, wait_for_event, event_status, reset_event, event_timestamps}; }
static void fill(ze_mem_dditable_t& it) {
  it.pfnAllocDevice = allocate_device, it.pfnAllocHost = allocate_host, it.pfnFree = free_memory, it.pfnGetAllocProperties = allocation;
}
static void fill(ze_module_dditable_t& it) { it.pfnCreate = create_module, it.pfnDestroy = destroy_module; }
static void fill(ze_kernel_dditable_t& it) {
  it.pfnCreate = create_kernel, it.pfnDestroy = destroy_kernel, it.pfnSetGroupSize = set_group_size, it.pfnSetArgumentValue = set_argument;
  it.pfnGetName = kernel_name, it.pfnGetProperties = kernel_properties;
}
static void fill(zet_context_dditable_t& it) { it.pfnActivateMetricGroups = activate; }
static void fill(zet_metric_group_dditable_t& it) { it.pfnGet = sets, it.pfnGetProperties = set_properties, it.pfnCalculateMetricValues = calculate; }
static void fill(zet_metric_dditable_t& it) { it.pfnGet = metrics, it.pfnGetProperties = metric_properties; }
static void fill(zet_metric_streamer_dditable_t& it) { it.pfnOpen = open_streamer, it.pfnClose = close_streamer, it.pfnReadData = read_reports; }
#define TABLE(function, Table)                                              \
  extern "C" ze_result_t function(ze_api_version_t version, Table* table) { \
    return is_recent = version >= ZE_MAKE_VERSION(1, 14), fill(*table), ZE_RESULT_SUCCESS; \
  }
#include "tables.h"
