// The device counting service. It counts the kernels that any process adds to STANDIN_ACTIVITY.
// With STANDIN_UNPRIVILEGED it sees the waves only of a process that has such a service, and gives no error.
static const char* const counter_names[] = {"SQ_BUSY_CU_CYCLES", "SQ_ACTIVE_INST_VALU", "SQ_VALU_MFMA_BUSY_CYCLES", "SQ_WAVE_CYCLES",
                                            "FETCH_SIZE", "WRITE_SIZE", "GRBM_COUNT", "TCC_EA0_RDREQ_sum", "TCC_BUBBLE_sum"};
constexpr uint64_t CYCLES = 6, COUNTERS = 9, INSTANCES = 16;
static auto& meters = *new std::map<uint64_t, Meter>;

static R(status) start_counting(R(context_id) id) {
  if (!has_runtime) return FAILURE(HSA_NOT_LOADED);
  Meter& meter = meters.at(id.handle);
  meter.callback(id, {meter.agent}, [](R(context_id) id, R(counter_config_id) config) {
    if (getenv("STANDIN_NO_CONFIG")) return FAILURE(AGENT_MISMATCH);
    return meters.at(id.handle).config = config.handle, ROCPROFILER_STATUS_SUCCESS;
  }, meter.data);
  meter.since = now();
DONE
CALL(configure_device_counting_service, R(context_id) id, R(buffer_id), R(agent_id) agent, R(device_counting_service_cb) callback, void* data)
  CONFIGURES meters[id.handle] = {agent.handle, 0, 0, callback, data};
DONE
CALL(iterate_agent_supported_counters, R(agent_id) agent, R(available_counters_cb) callback, void* data)
  // As in some releases after 7.0, these ids name the GPU too, and those of records do not.
  R(counter_id) all[COUNTERS];
  for (uint64_t i = 0; i < COUNTERS; i++) all[i].handle = agent.handle << 32 | i;
  return callback(agent, all, COUNTERS, data);
}
CALL(query_counter_info, R(counter_id) id, R(counter_info_version_id) version, void* info)
  REQUIRE(version == ROCPROFILER_COUNTER_INFO_VERSION_0)
  *(R(counter_info_v0)*)info = {id, counter_names[uint16_t(id.handle)]};
DONE
// A configuration's id has a bit for each counter. From the MI300 on, FETCH_SIZE and WRITE_SIZE do not fit together.
CALL(create_counter_config, R(agent_id), R(counter_id)* all, size_t count, R(counter_config_id)* config)
  REQUIRE(!config->handle)
  for (size_t i = 0; i < count; i++) config->handle |= 1 << uint16_t(all[i].handle);
  if ((getenv("STANDIN_FEW_COUNTERS") || setting("STANDIN_TARGET", 0) >= 90400) && (config->handle & 48) == 48) return FAILURE(EXCEEDS_HW_LIMIT);
DONE
CALL(query_record_counter_id, R(counter_instance_id) instance, R(counter_id)* id) id->handle = instance / INSTANCES; DONE
CALL(sample_device_counting_service, R(context_id) id, R(user_data), R(counter_flag), R(counter_record)* records, size_t* count)
  // STANDIN_HELD_UP=N delays every Nth reading, as a busy host would.
  static thread_local long readings;
  if (const long every = setting("STANDIN_HELD_UP", 0); every && ++readings % every == 0) usleep(1000);
  const uint64_t time = now();
  if (!is_on[id.handle]) return FAILURE(CONTEXT_NOT_STARTED);
  const Meter& meter = meters.at(id.handle);
  const size_t needed = INSTANCES * __builtin_popcountl(meter.config);
  if (std::exchange(*count, needed) < needed) return FAILURE(OUT_OF_RESOURCES);
  // What each counts in a nanosecond at a rate of 1, on 100 units at 2 GHz.
  const double scales[] = {200, 200, 800, 200 * 32 / 4, 1 / 1024., 1 / 1024.};
  double totals[COUNTERS] = {};
  Launched all[2048];
  const int file = open(getenv("STANDIN_ACTIVITY"), O_RDONLY);
  flock(file, LOCK_SH);
  for (long i = 0, known = read(file, all, sizeof all) / long(sizeof *all); i < known; i++) {
    const double nanos = double(std::min(all[i].end, time)) - std::max(all[i].start, meter.since);
    if (nanos > 0 && FIRST_GPU + 1 - all[i].device == meter.agent)
      for (int counter = all[i].is_counted || !getenv("STANDIN_UNPRIVILEGED") ? 0 : 4; counter < 6; counter++)
        totals[counter] += nanos * all[i].rates[counter] * scales[counter];
  }
  close(file);
  // Half of the requests are of 128 bytes, and half of 64.
  totals[7] = totals[4] * 1024 / 96, totals[8] = totals[7] / 2;
  for (uint64_t counter = 0; counter < COUNTERS; counter++)
    for (uint64_t i = 0; i < INSTANCES && meter.config >> counter & 1; i++)
      *records++ = {counter * INSTANCES + i, counter == CYCLES ? 2. * (time - meter.since) : totals[counter] / INSTANCES};
DONE
