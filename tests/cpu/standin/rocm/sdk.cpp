// A stand-in for rocprofiler-sdk that holds a tool to the real one's rules. It has a host and two GPUs.
//
// STANDIN_FAIL=FUNCTION=CODE makes a call fail.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "headers.h"

#define FAILURE(name) ROCPROFILER_STATUS_ERROR_##name
#define CALL(name, ...)                                                       \
  R(status) rocprofiler_##name(__VA_ARGS__) {                                 \
    if (is_finalized) abort();                                                \
    if (const char* fail = getenv("STANDIN_FAIL"))                            \
      if (!strncmp(fail, #name "=", sizeof #name)) return R(status)(atoi(fail + sizeof #name));
#define CONFIGURES if (!is_initializing) return FAILURE(CONFIGURATION_LOCKED);
#define REQUIRE(condition) if (!(condition)) return FAILURE(INVALID_ARGUMENT);
#define DONE return ROCPROFILER_STATUS_SUCCESS; }

struct Stored { uint32_t category, kind; std::string bytes; };
struct Buffer { R(buffer_tracing_cb) callback; size_t watermark, bytes; std::vector<Stored> records; };
struct Service { uint64_t context; int kind; std::set<int> operations; uint64_t buffer; R(callback_tracing_cb) callback; };
struct Sampler { uint64_t context, buffer; int method; };
struct Meter { uint64_t agent, since, config; R(device_counting_service_cb) callback; void* data; };

static auto& lock = *new std::recursive_mutex;
static auto& flushing = *new std::mutex;
static auto& buffers = *new std::deque<Buffer>(1);
static auto& services = *new std::vector<Service>;
static auto& samplers = *new std::map<uint64_t, Sampler>;
static auto& tools = *new std::vector<R(tool_configure_result)>;
static bool is_initializing, is_initialized, is_finalizing, is_finalized, has_runtime;
static std::atomic<bool> is_on[16];
static uint64_t contexts;
static std::atomic<uint64_t> correlations, dispatches, in_flight;
static thread_local uint64_t correlation;
constexpr uint64_t HOST = 70, FIRST_GPU = 71;

#define FUNCTION(name) {ROCPROFILER_HIP_RUNTIME_API_ID_##name, #name}
static const auto& functions = *new std::map<int, const char*>{
    FUNCTION(hipModuleLaunchKernel), FUNCTION(hipMemcpyHtoD), FUNCTION(hipMemcpyDtoH), FUNCTION(hipMalloc),
    FUNCTION(hipFree), FUNCTION(hipDeviceSynchronize), FUNCTION(hipGetDevice)};

static bool takes(const Service& it, int kind, int operation) {
  return is_on[it.context] && it.kind == kind && (it.operations.empty() || it.operations.count(operation));
}
// The records come on another thread, and are gone afterwards.
static void flush(uint64_t id) {
  std::lock_guard held(flushing);
  std::vector<Stored> records;
  (std::lock_guard(lock), records.swap(buffers.at(id).records), buffers[id].bytes = 0);
  std::vector<R(record_header)> headers(records.size());
  std::vector<R(record_header)*> places;
  for (size_t i = 0; i < records.size(); i++)
    headers[i].category = records[i].category, headers[i].kind = records[i].kind, headers[i].payload = records[i].bytes.data(), places.push_back(&headers[i]);
  if (!records.empty()) std::thread([&] { buffers[id].callback({}, {id}, places.data(), places.size(), nullptr, 0); }).join();
  for (auto& record : records) record.bytes.assign(record.bytes.size(), 0x55);
}
template <class Record> static void store(uint64_t buffer, uint32_t category, uint32_t kind, const Record& record) {
  std::unique_lock held(lock);
  buffers[buffer].records.push_back({category, kind, {(const char*)&record, sizeof record}});
  if ((buffers[buffer].bytes += sizeof record) >= buffers[buffer].watermark) held.unlock(), flush(buffer);
}
// The buffer that takes such records now, or 0.
static uint64_t buffer_for(int kind, int operation) {
  for (auto& it : services)
    if (!it.callback && takes(it, kind, operation)) return it.buffer;
  return 0;
}
template <class Record> static void trace(int kind, int operation, Record record) {
  record.operation = decltype(record.operation)(operation), record.correlation_id.internal = correlation, record.thread_id = gettid();
  if (uint64_t buffer = buffer_for(kind, operation)) store(buffer, ROCPROFILER_BUFFER_CATEGORY_TRACING, kind, record);
}
static void notify(R(callback_tracing_kind) kind, int operation, R(callback_phase) phase, void* payload) {
  R(user_data) data = {};
  for (auto& it : services)
    if (it.callback && takes(it, kind, operation))
      it.callback({{it.context}, uint64_t(gettid()), {correlation}, kind, operation, phase, payload}, &data, nullptr);
}

static void initialize(R(configure_func) forced) {
  Dl_info own;
  const char* named = (dladdr(&contexts, &own), getenv("ROCPROFILER_REGISTER_LIBRARY"));
  if (named && strcmp(named, own.dli_fname) && setting("ROCPROFILER_SET_ROCPROFILER_REGISTER_LIBRARY", 1)) abort();
  std::vector<R(configure_func)> found;
  if (forced) found.push_back(forced);
  // Like the real one, it skips what follows a list's last colon.
  std::string list = getenv("ROCP_TOOL_LIBRARIES") ?: "";
  if (!list.empty() && list.find(':') == list.npos) list += ':';
  for (size_t end; (end = list.find(':')) != list.npos; list.erase(0, end + 1))
    if (end) found.push_back(R(configure_func)(dlsym(dlopen(list.substr(0, end).c_str(), RTLD_LAZY), "rocprofiler_configure")));
  atexit([] {
    while (in_flight && !getenv("STANDIN_NO_WAIT")) usleep(100);
    for (auto& context : is_on) context = false;
    is_finalizing = true;
    for (auto& tool : tools) tool.finalize(tool.tool_data);
    is_finalized = true;
  });
  is_initializing = true;
  for (auto configure : found) {
    R(client_id) client = {sizeof client, nullptr, 1};
    if (auto* tool = configure(setting("STANDIN_VERSION", ROCPROFILER_VERSION), "", 0, &client)) tools.push_back(*tool);
  }
  for (auto& tool : tools) tool.initialize([](R(client_id)) {}, tool.tool_data);
  is_initializing = false, is_initialized = true;
}

#pragma GCC visibility push(default)
extern "C" {
#include "counting.h"

const char* rocprofiler_get_status_name(R(status)) { return "STANDIN_ERROR"; }
CALL(force_configure, R(configure_func) configure)
  if (is_initialized) return FAILURE(CONFIGURATION_LOCKED);
  initialize(configure);
DONE
CALL(query_available_agents, R(agent_version) version, R(query_available_agents_cb) callback, size_t size, void* data)
  REQUIRE(version == ROCPROFILER_AGENT_INFO_VERSION_0 && size <= sizeof(R(agent_v0)))
  R(agent_mem_bank) bank = {};
  bank.width = 4096, bank.mem_clk_max = 1000;
  R(agent_v0) agents[3] = {};
  const void* all[3];
  for (uint32_t i = 0; i < 3; i++) {
    auto& it = *(R(agent_v0)*)(all[i] = agents + i);
    it.id.handle = HOST + i, it.type = i ? ROCPROFILER_AGENT_TYPE_GPU : ROCPROFILER_AGENT_TYPE_CPU;
    it.cu_count = 100, it.simd_count = 400, it.max_waves_per_cu = 32, it.max_engine_clk_fcompute = 2000;
    it.gfx_target_version = setting("STANDIN_TARGET", 90010), it.name = "gfx90a", it.runtime_visibility.hip = 1;
    it.product_name = getenv("STANDIN_PRODUCT") ?: "Stand-in Instinct";
    // HIP numbers them the other way round.
    it.domain = 1, it.location_id = (0xc3 - i) << 8, it.mem_banks = &bank, it.mem_banks_count = 1;
  }
  return callback(version, all, 3, data);
}
CALL(create_context, R(context_id)* id) CONFIGURES
  if (id->handle) return FAILURE(CONTEXT_ID_NOT_ZERO);
  id->handle = ++contexts;
DONE
CALL(start_context, R(context_id) id)
  if (is_finalizing) return FAILURE(CONFIGURATION_LOCKED);
  if (meters.count(id.handle))
    if (auto status = start_counting(id)) return status;
  is_on[id.handle] = true;
DONE
CALL(stop_context, R(context_id) id)
  if (!is_on[id.handle].exchange(false)) return FAILURE(CONTEXT_NOT_FOUND);
DONE
CALL(create_buffer, R(context_id), size_t size, size_t watermark, R(buffer_policy) policy, R(buffer_tracing_cb) callback, void*, R(buffer_id)* id)
  CONFIGURES REQUIRE(!id->handle && watermark <= size && policy == ROCPROFILER_BUFFER_POLICY_LOSSLESS)
  id->handle = buffers.size(), buffers.push_back({callback, watermark});
  // Both of its halves have a header for every byte.
  new std::vector<R(record_header)>(2 * size);
DONE
CALL(flush_buffer, R(buffer_id) id) flush(id.handle); DONE
CALL(configure_buffer_tracing_service, R(context_id) id, R(buffer_tracing_kind) kind, const int* only, size_t count, R(buffer_id) buffer)
  CONFIGURES services.push_back({id.handle, kind, {only, only + count}, buffer.handle});
DONE
CALL(configure_callback_tracing_service, R(context_id) id, R(callback_tracing_kind) kind, const int* only, size_t count, R(callback_tracing_cb) callback, void*)
  CONFIGURES services.push_back({id.handle, kind, {only, only + count}, 0, callback});
DONE
CALL(iterate_buffer_tracing_kind_operations, R(buffer_tracing_kind) kind, R(buffer_tracing_kind_operation_cb) callback, void* data)
  for (auto& [id, name] : functions)
    if (callback(kind, id, data)) break;
DONE
CALL(query_buffer_tracing_kind_operation_name, R(buffer_tracing_kind), int id, const char** name, uint64_t*) *name = functions.at(id); DONE

// STANDIN_METHODS has bit 0 for traps and bit 1 for stochastic sampling.
CALL(query_pc_sampling_agent_configurations, R(agent_id), R(available_pc_sampling_configurations_cb) callback, void* data)
  if (!getenv("ROCPROFILER_PC_SAMPLING_BETA_ENABLED")) return FAILURE(NOT_IMPLEMENTED);
  const R(pc_sampling_configuration) all[] = {{0, ROCPROFILER_PC_SAMPLING_METHOD_HOST_TRAP, ROCPROFILER_PC_SAMPLING_UNIT_TIME, 512, ~0ul, 0},
                                              {0, ROCPROFILER_PC_SAMPLING_METHOD_STOCHASTIC, ROCPROFILER_PC_SAMPLING_UNIT_CYCLES, 256, 1ul << 31, 1}};
  const long methods = setting("STANDIN_METHODS", 3);
  return callback(all + (methods == 2), __builtin_popcount(methods), data);
}
CALL(configure_pc_sampling_service, R(context_id) id, R(agent_id) agent, R(pc_sampling_method) method, R(pc_sampling_unit) unit, uint64_t interval, R(buffer_id) buffer, int)
  CONFIGURES
  if (method == ROCPROFILER_PC_SAMPLING_METHOD_HOST_TRAP) REQUIRE(unit == ROCPROFILER_PC_SAMPLING_UNIT_TIME && interval >= 512)
  if (method == ROCPROFILER_PC_SAMPLING_METHOD_STOCHASTIC) REQUIRE(unit == ROCPROFILER_PC_SAMPLING_UNIT_CYCLES && __builtin_popcountl(interval) == 1)
  REQUIRE(samplers.empty() || samplers.begin()->second.context == id.handle)
  REQUIRE(samplers.insert({agent.handle, {id.handle, buffer.handle, method}}).second)
DONE

// What follows is the runtime's side. A kernel's samples are at this offset, or if it is -1, all over.
long standin_sample_offset = -1, standin_sample_reason = 3;
void standin_register() {
  if (!is_initialized) initialize(nullptr);
  has_runtime = true;
}
void standin_queued(Launched* it) { it->is_counted = !meters.empty(); }
void standin_enter() { correlation = ++correlations; }
void standin_exit(int function, uint64_t start) {
  R(buffer_tracing_hip_api_record) record = {};
  record.start_timestamp = start, record.end_timestamp = now();
  trace(ROCPROFILER_BUFFER_TRACING_HIP_RUNTIME_API, function, record);
}
void standin_loaded(int operation, void* payload) {
  notify(ROCPROFILER_CALLBACK_TRACING_CODE_OBJECT, operation, ROCPROFILER_CALLBACK_PHASE_LOAD, payload);
}
void standin_allocated(uint32_t device, void* address, uint64_t bytes) {
  R(buffer_tracing_memory_allocation_record) record = {};
  record.end_timestamp = now(), record.agent_id.handle = bytes ? FIRST_GPU + 1 - device : 0;
  record.address.ptr = address, record.allocation_size = bytes;
  trace(ROCPROFILER_BUFFER_TRACING_MEMORY_ALLOCATION, bytes ? ROCPROFILER_MEMORY_ALLOCATION_ALLOCATE : ROCPROFILER_MEMORY_ALLOCATION_FREE, record);
}
void standin_copied(uint32_t device, bool is_upload, uint64_t bytes, uint64_t start) {
  R(buffer_tracing_memory_copy_record) record = {};
  record.start_timestamp = start, record.end_timestamp = now(), record.bytes = bytes;
  (is_upload ? record.src_agent_id : record.dst_agent_id).handle = HOST;
  (is_upload ? record.dst_agent_id : record.src_agent_id).handle = FIRST_GPU + 1 - device;
  trace(ROCPROFILER_BUFFER_TRACING_MEMORY_COPY, is_upload ? ROCPROFILER_MEMORY_COPY_HOST_TO_DEVICE : ROCPROFILER_MEMORY_COPY_DEVICE_TO_HOST, record);
}
uint64_t standin_marker(long is_name, long operation, uint64_t argument) {
  R(callback_tracing_marker_api_data) data = {sizeof data};
  const auto kind = is_name ? ROCPROFILER_CALLBACK_TRACING_MARKER_NAME_API : ROCPROFILER_CALLBACK_TRACING_MARKER_CORE_API;
  data.args.roctxRangeStop.id = argument;
  notify(kind, operation, ROCPROFILER_CALLBACK_PHASE_ENTER, &data);
  data.retval.roctx_range_id_t_retval = ++correlations;
  notify(kind, operation, ROCPROFILER_CALLBACK_PHASE_EXIT, &data);
  return data.retval.roctx_range_id_t_retval;
}
}
#pragma GCC visibility pop

static void sample(const Launched& it, const R(kernel_dispatch_info)& shape) {
  const auto found = samplers.find(shape.agent_id.handle);
  if (found == samplers.end() || !is_on[found->second.context]) return;
  const auto add = [&](uint32_t kind, auto record, uint64_t i) {
    record.pc = {it.code_object, it.entry + (standin_sample_offset < 0 ? 4 * i % it.bytes : standin_sample_offset)};
    record.timestamp = it.start + i, record.dispatch_id = shape.dispatch_id;
    record.hw_id.chiplet = 5, record.hw_id.shader_engine_id = 17, record.hw_id.shader_array_id = 1;
    record.hw_id.cu_or_wgp_id = 9, record.hw_id.simd_id = 2, record.hw_id.wave_id = i;
    store(found->second.buffer, ROCPROFILER_BUFFER_CATEGORY_PC_SAMPLING, kind, record);
  };
  R(pc_sampling_record_stochastic_v0) stochastic = {};
  stochastic.wave_issued = !standin_sample_reason, stochastic.snapshot.reason_not_issued = standin_sample_reason;
  for (uint64_t i = 0; i < 100; i++)
    if (found->second.method == ROCPROFILER_PC_SAMPLING_METHOD_STOCHASTIC) add(ROCPROFILER_PC_SAMPLING_RECORD_STOCHASTIC_V0_SAMPLE, stochastic, i);
    else add(ROCPROFILER_PC_SAMPLING_RECORD_HOST_TRAP_V0_SAMPLE, R(pc_sampling_record_host_trap_v0){}, i);
  if (getenv("STANDIN_INVALID")) store(found->second.buffer, ROCPROFILER_BUFFER_CATEGORY_PC_SAMPLING, ROCPROFILER_PC_SAMPLING_RECORD_INVALID_SAMPLE, 8ul);
}

// Its record is made a millisecond after the program can see that it has ended.
extern "C" void standin_launched(const Launched* it) {
  R(callback_tracing_kernel_dispatch_data) data = {sizeof data};
  data.dispatch_info = {0, {FIRST_GPU + 1 - it->device}, {3}, it->kernel, ++dispatches, 16, 384, {it->threads, 1, 1}, {it->blocks * it->threads, 1, 1}};
  for (auto phase : {ROCPROFILER_CALLBACK_PHASE_ENTER, ROCPROFILER_CALLBACK_PHASE_EXIT})
    notify(ROCPROFILER_CALLBACK_TRACING_KERNEL_DISPATCH, ROCPROFILER_KERNEL_DISPATCH_ENQUEUE, phase, &data);
  sample(*it, data.dispatch_info);
  const auto kind = ROCPROFILER_BUFFER_TRACING_KERNEL_DISPATCH;
  const R(buffer_tracing_kernel_dispatch_record) record = {0, kind, ROCPROFILER_KERNEL_DISPATCH_COMPLETE, {correlation}, 0, it->start, it->end, data.dispatch_info};
  const uint64_t buffer = buffer_for(kind, ROCPROFILER_KERNEL_DISPATCH_COMPLETE);
  if (!buffer) return;
  in_flight++;
  std::thread([=] {
    usleep(1000 + (record.end_timestamp - std::min(now(), record.end_timestamp)) / 1000);
    store(buffer, ROCPROFILER_BUFFER_CATEGORY_TRACING, kind, record), in_flight--;
  }).detach();
}
