// A Level Zero driver for the real loader: one GPU with metric streamers, and with STANDIN_TILES, two tiles.
//
// Its last device has STANDIN_UUID. STANDIN_ACTIVITY holds each time at which the rates changed, with
// the new ones. STANDIN_NAMES is the generation of its metrics' names, and STANDIN_FAIL a call to fail.
#include <fcntl.h>
#include <level_zero/ze_ddi.h>
#include <level_zero/zes_ddi.h>
#include <level_zero/zet_ddi.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <vector>

// A wrap of the timer falls within every test.
constexpr uint64_t WRAP = 700000000, METRICS = 7;
struct Report { uint64_t end, length; double active, stall; };
struct Change { double time, active, stall; };
struct _zet_metric_streamer_handle_t { uintptr_t device; uint64_t next, period, reads; };
static uintptr_t active_sets[4];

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
#define REQUIRE(condition) if (!(condition)) abort();
#define DONE return ZE_RESULT_SUCCESS; }

CALL(init, ze_init_flags_t) DONE
CALL(drivers, uint32_t* count, ze_driver_handle_t* all) return list(count, all, 1, 1); }
CALL(devices, ze_driver_handle_t, uint32_t* count, ze_device_handle_t* all) return list(count, all, 1, 1); }
CALL(tiles, ze_device_handle_t, uint32_t* count, ze_device_handle_t* all) return list(count, all, 2, getenv("STANDIN_TILES") ? 2 : 0); }
CALL(device_properties, ze_device_handle_t device, ze_device_properties_t* it)
  REQUIRE(it->stype == ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES && !it->pNext)
  strcpy(it->name, "Stand-in Xe");
  for (int i = 0; i < 16; i++) sscanf(getenv("STANDIN_UUID") + 2 * i, "%2hhx", it->uuid.id + i);
  it->uuid.id[15] += !is_last(uintptr_t(device));
DONE
CALL(create_context, ze_driver_handle_t, const ze_context_desc_t* it, ze_context_handle_t* context)
  REQUIRE(it->stype == ZE_STRUCTURE_TYPE_CONTEXT_DESC && !it->flags)
  *context = ze_context_handle_t(new char);
DONE
CALL(destroy_context, ze_context_handle_t) DONE
// Set 1 is for queries, 2 is its twin for time, and 3 is another.
CALL(sets, ze_device_handle_t, uint32_t* count, zet_metric_group_handle_t* all)
  return getenv("ZET_ENABLE_METRICS") ? list(count, all, 1, 3) : ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
}
CALL(set_properties, zet_metric_group_handle_t set, zet_metric_group_properties_t* it)
  REQUIRE(it->stype == ZET_STRUCTURE_TYPE_METRIC_GROUP_PROPERTIES && !it->pNext)
  strcpy(it->name, uintptr_t(set) < 3 ? "ComputeBasic" : "MemoryProfile");
  it->samplingType = uintptr_t(set) == 1 ? ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_EVENT_BASED : ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_TIME_BASED;
DONE
CALL(metrics, zet_metric_group_handle_t set, uint32_t* count, zet_metric_handle_t* all) return list(count, all, 1, uintptr_t(set) < 3 ? METRICS : 2); }
CALL(metric_properties, zet_metric_handle_t metric, zet_metric_properties_t* it)
  static const char* const names[][METRICS] = {
      {"GpuTime", "GpuBusy", "EuActive", "EuStall", "EuThreadOccupancy", "GtiReadThroughput", "QueryBeginTime"},
      {"GpuTime", "GpuBusy", "XveActive", "XveStall", "XveThreadOccupancy", "GtiReadThroughput", "QueryBeginTime"},
      {"GpuTime", "GPU_BUSY", "XVE_ACTIVE", "XVE_STALL", "XVE_THREADS_OCCUPANCY_ALL", "GPU_MEMORY_BYTE_READ", "QueryBeginTime"}};
  REQUIRE(it->stype == ZET_STRUCTURE_TYPE_METRIC_PROPERTIES && !it->pNext)
  strcpy(it->name, names[atoi(getenv("STANDIN_NAMES") ?: "2")][uintptr_t(metric) - 1]);
  strcpy(it->resultUnits, uintptr_t(metric) == 6 ? "bytes" : "other");
DONE
CALL(activate, ze_context_handle_t, ze_device_handle_t device, uint32_t count, zet_metric_group_handle_t* all)
  active_sets[uintptr_t(device)] = count ? uintptr_t(*all) : 0;
DONE
// The period that it grants is not quite the one asked for.
CALL(open_streamer, ze_context_handle_t, ze_device_handle_t device, zet_metric_group_handle_t set, zet_metric_streamer_desc_t* it,
     ze_event_handle_t, zet_metric_streamer_handle_t* streamer)
  REQUIRE(it->stype == ZET_STRUCTURE_TYPE_METRIC_STREAMER_DESC && active_sets[uintptr_t(device)] == uintptr_t(set) && uintptr_t(set) > 1)
  it->samplingPeriod = it->samplingPeriod * 0.85;
  *streamer = new _zet_metric_streamer_handle_t{uintptr_t(device), now(), it->samplingPeriod};
DONE
CALL(close_streamer, zet_metric_streamer_handle_t it) REQUIRE(active_sets[it->device]) delete it; DONE
// Now and then a report is lost.
CALL(read_reports, zet_metric_streamer_handle_t it, uint32_t most, size_t* bytes, uint8_t* raw)
  if (!*bytes) return *bytes = most * sizeof(Report), ZE_RESULT_SUCCESS;
  const uint64_t until = now();
  std::vector<Change> changes(4096);
  const int file = open(getenv("STANDIN_ACTIVITY"), O_RDONLY);
  changes.resize(file < 0 || !is_last(it->device) ? 0 : read(file, changes.data(), changes.size() * sizeof(Change)) / sizeof(Change));
  close(file);
  const bool drops = ++it->reads % 50 == 0 && it->next + it->period <= until;
  size_t count = 0;
  for (it->next += drops * it->period; it->next + it->period <= until && (count + 1) * sizeof(Report) <= *bytes; it->next += it->period) {
    Report& report = ((Report*)raw)[count++] = {it->next + it->period, it->period};
    for (size_t i = 0; i < changes.size(); i++) {
      const double end = i + 1 < changes.size() ? changes[i + 1].time : until;
      const double share = std::max(0., std::min<double>(end, report.end) - std::max<double>(changes[i].time, it->next)) / it->period;
      report.active += share * changes[i].active, report.stall += share * changes[i].stall;
    }
  }
  return *bytes = count * sizeof(Report), drops ? ZE_RESULT_WARNING_DROPPED_DATA : ZE_RESULT_SUCCESS;
}
CALL(calculate, zet_metric_group_handle_t, zet_metric_group_calculation_type_t kind, size_t bytes, const uint8_t* raw, uint32_t* count, zet_typed_value_t* values)
  REQUIRE(kind == ZET_METRIC_GROUP_CALCULATION_TYPE_METRIC_VALUES && bytes)
  const size_t reports = bytes / sizeof(Report);
  if (!*count) return *count = (reports + 1) * METRICS, ZE_RESULT_SUCCESS;
  const auto whole = [&](uint64_t number) { values->type = ZET_VALUE_TYPE_UINT64, values++->value.ui64 = number; };
  const auto percent = [&](float number) { values->type = ZET_VALUE_TYPE_FLOAT32, values->value.ui64 = ~0ul, values++->value.fp32 = number; };
  for (auto* it = (const Report*)raw; it < (const Report*)raw + reports; it++)
    whole(it->length), percent(100), percent(it->active), percent(it->stall), percent((it->active + it->stall) / 2), whole(it->stall * it->length), whole(it->end % WRAP);
  *count = reports * METRICS;
DONE

// The loader asks for every table, and the build lists them in tables.h.
template <class Table> static void fill(Table&) {}
static void fill(ze_global_dditable_t& it) { it.pfnInit = init; }
static void fill(ze_driver_dditable_t& it) { it.pfnGet = drivers; }
static void fill(ze_device_dditable_t& it) { it.pfnGet = devices, it.pfnGetSubDevices = tiles, it.pfnGetProperties = device_properties; }
static void fill(ze_context_dditable_t& it) { it.pfnCreate = create_context, it.pfnDestroy = destroy_context; }
static void fill(zet_context_dditable_t& it) { it.pfnActivateMetricGroups = activate; }
static void fill(zet_metric_group_dditable_t& it) { it.pfnGet = sets, it.pfnGetProperties = set_properties, it.pfnCalculateMetricValues = calculate; }
static void fill(zet_metric_dditable_t& it) { it.pfnGet = metrics, it.pfnGetProperties = metric_properties; }
static void fill(zet_metric_streamer_dditable_t& it) { it.pfnOpen = open_streamer, it.pfnClose = close_streamer, it.pfnReadData = read_reports; }
#define TABLE(function, Table) \
  extern "C" ze_result_t function(ze_api_version_t, Table* table) { return fill(*table), ZE_RESULT_SUCCESS; }
#include "tables.h"
