// Metric streamers. STANDIN_ACTIVITY holds each time at which the last device's rates changed, with the
// new ones. STANDIN_NAMES is the generation of the metrics' names.

// A wrap of the timer falls within every test.
constexpr uint64_t WRAP = 700000000, METRICS = 7;
struct Report { uint64_t end, length; double active, stall; };
struct _zet_metric_streamer_handle_t { uintptr_t device; uint64_t next, period, reads; };
static uintptr_t active_sets[4];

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
  REQUIRE(it->stype == ZET_STRUCTURE_TYPE_METRIC_STREAMER_DESC && (uintptr_t(device) > 1) == bool(getenv("STANDIN_TILES")) &&
          active_sets[uintptr_t(device)] == uintptr_t(set) && uintptr_t(set) > 1)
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
