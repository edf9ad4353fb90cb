// A stand-in for CUPTI, compiled against a release's real headers and driven by gpu.py.
//
// The build names that release's record types. STANDIN_FAIL=FUNCTION=CODE makes a call fail.
#include <cupti.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "activity.h"

#define MAY_FAIL                                                                    \
  std::lock_guard<std::recursive_mutex> held(state.lock);                           \
  if (state.finalized) abort();                                                     \
  if (const char* fail = getenv("STANDIN_FAIL"))                                    \
    if (std::string(fail).rfind(std::string(__func__) + "=", 0) == 0)               \
      return CUptiResult(atoi(strchr(fail, '=') + 1));

constexpr size_t SLOT = 256;
struct Buffer { uint8_t* bytes; size_t size, used; bool running; };

static struct State {
  std::recursive_mutex lock;
  CUpti_CallbackFunc callback;
  CUpti_BuffersCallbackRequestFunc request;
  CUpti_BuffersCallbackCompleteFunc complete;
  std::set<std::pair<int, int>> callbacks;
  std::set<int> kinds, functions;
  std::set<std::string> names;
  std::vector<Buffer> held;
  Buffer current;
  size_t dropped;
  bool zeroed, finalized;
}& state = *new State();

#define FUNCTION(name) {CUPTI_DRIVER_TRACE_CBID_##name, #name}
static const auto& functions = *new std::map<int, const char*>{
    FUNCTION(cuLaunchKernel), FUNCTION(cuGraphLaunch), FUNCTION(cuStreamSynchronize_ptsz),
    FUNCTION(cuMemcpyHtoD_v2), FUNCTION(cuMemAlloc_v2), FUNCTION(cuMemAllocManaged),
    FUNCTION(cuModuleLoadData), FUNCTION(cuMemCreate), FUNCTION(cuMemMap), FUNCTION(cuMemUnmap),
    FUNCTION(cuMemRelease), FUNCTION(cuCtxGetCurrent), FUNCTION(cuStreamBeginCapture_v2),
    FUNCTION(cuStreamEndCapture), FUNCTION(cuProfilerStart), FUNCTION(cuProfilerStop)};

static void close_buffer() {
  Buffer buffer = state.current;
  state.current = {};
  if (buffer.running) state.held.push_back(buffer);
  else if (buffer.bytes) state.complete(nullptr, 0, buffer.bytes, buffer.size, buffer.used);
}

template <class Record> static void emit(const Record& record, bool running = false) {
  static_assert(sizeof record <= SLOT);
  std::lock_guard<std::recursive_mutex> held(state.lock);
  Buffer& buffer = state.current;
  if (buffer.used + SLOT > buffer.size) {
    close_buffer();
    size_t most;
    state.request(&buffer.bytes, &buffer.size, &most);
    if (!buffer.bytes) return void(state.dropped++);
  }
  static const char zeros[SLOT] = {};
  if (state.zeroed && memcmp(buffer.bytes + buffer.used, zeros, SLOT)) abort();
  memcpy(buffer.bytes + buffer.used, &record, sizeof record);
  buffer.used += SLOT;
  buffer.running |= running;
}

template <class Record> static void emit_if_on(CUpti_ActivityKind kind, Record& record, bool running = false) {
  record.kind = kind;
  if (state.kinds.count(kind)) emit(record, running);
}

static void notify(CUpti_CallbackDomain domain, int id, const void* data) {
  if (state.callbacks.count({domain, id})) state.callback(nullptr, domain, id, data);
}

#include "places.h"
#if CUPTI_API_VERSION >= 26 && CUPTI_API_VERSION < 130100
#include "counters.h"
#else
static size_t profile_launch(uintptr_t, const Activity&) { return 0; }
#endif

// A call that the agent takes by callback happens now and lasts `end - start`.
static void call(uint32_t id, uint64_t start, uint64_t end, long correlation, const void* parameters, CUresult status) {
  CUpti_ActivityAPI record = {CUPTI_ACTIVITY_KIND_DRIVER, id, start, end};
  record.threadId = syscall(SYS_gettid), record.correlationId = correlation, record.returnValue = status;
  if (state.functions.count(id)) return emit(record);
  uint64_t scratch = 0;
  CUpti_CallbackData data = {CUPTI_API_ENTER, functions.at(id), parameters, &status};
  data.correlationData = &scratch, data.correlationId = correlation;
  notify(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  if (end > start) usleep((end - start) / 1000);
  data.callbackSite = CUPTI_API_EXIT;
  notify(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
}

extern "C" {
CUptiResult cuptiGetVersion(uint32_t* version) {
  *version = getenv("STANDIN_VERSION") ? atoi(getenv("STANDIN_VERSION")) : CUPTI_API_VERSION;
  return CUPTI_SUCCESS;
}
CUptiResult cuptiGetResultString(CUptiResult, const char** text) { return *text = "STANDIN_ERROR", CUPTI_SUCCESS; }
CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain, uint32_t id, const char** name) {
  return functions.count(id) ? (*name = functions.at(id), CUPTI_SUCCESS) : CUPTI_ERROR_INVALID_PARAMETER;
}
CUptiResult cuptiGetContextId(CUcontext context, uint32_t* id) { return *id = uintptr_t(context), CUPTI_SUCCESS; }
CUptiResult cuptiGetGraphId(CUgraph graph, uint32_t* id) { return *id = uintptr_t(graph), CUPTI_SUCCESS; }
CUptiResult cuptiGetGraphNodeId(CUgraphNode node, uint64_t* id) { return *id = uintptr_t(node), CUPTI_SUCCESS; }
CUptiResult cuptiSubscribe(CUpti_SubscriberHandle*, CUpti_CallbackFunc callback, void*) {
  MAY_FAIL
  if (state.callback) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  return state.callback = callback, CUPTI_SUCCESS;
}
CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle) { return state.callback = nullptr, state.callbacks.clear(), CUPTI_SUCCESS; }
CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle, CUpti_CallbackDomain domain, uint32_t id) {
  MAY_FAIL
  on ? void(state.callbacks.insert({domain, id})) : void(state.callbacks.erase({domain, id}));
  return CUPTI_SUCCESS;
}
CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType) { MAY_FAIL return CUPTI_SUCCESS; }
CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute, size_t*, void* value) {
  MAY_FAIL return state.zeroed = *(uint8_t*)value, CUPTI_SUCCESS;
}
CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc) { MAY_FAIL return CUPTI_SUCCESS; }
CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request, CUpti_BuffersCallbackCompleteFunc complete) {
  MAY_FAIL return state.request = request, state.complete = complete, CUPTI_SUCCESS;
}
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  MAY_FAIL
  return state.kinds.insert(kind), CUPTI_SUCCESS;
}
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  MAY_FAIL
  if (kind == CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER && getenv("STANDIN_NO_SLOW_CALLS")) abort();
  return state.kinds.erase(kind), CUPTI_SUCCESS;
}
#if CUPTI_API_VERSION >= 23
CUptiResult cuptiActivityEnableDriverApi(uint32_t id, uint8_t on) {
  MAY_FAIL return on ? void(state.functions.insert(id)) : void(state.functions.erase(id)), CUPTI_SUCCESS;
}
#endif
CUptiResult cuptiActivityConfigureUnifiedMemoryCounter(CUpti_ActivityUnifiedMemoryCounterConfig*, uint32_t) {
  MAY_FAIL return CUPTI_SUCCESS;
}
CUptiResult cuptiActivityFlushAll(uint32_t flags) {
  MAY_FAIL
  close_buffer();
  if (flags != CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) return CUPTI_SUCCESS;
  for (Buffer buffer : state.held) state.complete(nullptr, 0, buffer.bytes, buffer.size, buffer.used);
  return state.held.clear(), CUPTI_SUCCESS;
}
CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t valid, CUpti_Activity** record) {
  uint8_t* next = *record ? (uint8_t*)*record + SLOT : buffer;
  if (next >= buffer + valid) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = (CUpti_Activity*)next;
  return (*record)->kind == CUPTI_ACTIVITY_KIND_INVALID ? CUPTI_ERROR_INVALID_KIND : CUPTI_SUCCESS;
}
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* dropped) {
  MAY_FAIL return *dropped = state.dropped, state.dropped = 0, CUPTI_SUCCESS;
}
CUptiResult cuptiFinalize() { abort(); }

// What follows is the script's side. A launch has these blocks, threads, registers and shared bytes.
long standin_shape[4];
void standin_resource(int id, uintptr_t context) {
  CUpti_ResourceData data = {CUcontext(context)};
  notify(CUPTI_CB_DOMAIN_RESOURCE, id, &data);
}
void standin_node(uintptr_t graph, uintptr_t node, uintptr_t original) {
  CUpti_GraphData change = {CUgraph(graph), nullptr, CUgraphNode(node), CUgraphNode(original)};
  CUpti_ResourceData data = {nullptr, {}, &change};
  notify(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, &data);
  if (original) notify(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED, &data);
}
void standin_kernel(const char* name, uint64_t start, uint64_t end, long device, long stream, long correlation,
                    long graph, long node, long blocks, long running) {
  KERNEL record = {};
  record.name = state.names.insert(name).first->c_str();
  record.start = start, record.end = end, record.deviceId = device, record.contextId = 1, record.streamId = stream;
  record.correlationId = correlation, record.graphId = graph, record.graphNodeId = node;
  record.gridX = blocks, record.gridY = 2, record.gridZ = 3, record.blockX = 64, record.blockY = record.blockZ = 1;
  record.registersPerThread = 32, record.staticSharedMemory = 128, record.dynamicSharedMemory = 256;
  record.localMemoryPerThread = 16;
  emit_if_on(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, record, running);
}
void standin_ticks(long count, uint64_t start) {
  for (long i = 0; i < count; i++) standin_kernel("tick", start + 20 * i, start + 20 * i + 1 + rand() % 16, 0, 7, 0, 0, 0, 1, false);
}
void standin_copy(long kind, long pageable, uint64_t bytes, uint64_t start, uint64_t end, long correlation) {
  MEMCPY record = {};
  record.copyKind = kind, record.srcKind = pageable ? CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE : CUPTI_ACTIVITY_MEMORY_KIND_PINNED;
  record.bytes = bytes, record.start = start, record.end = end, record.correlationId = correlation;
  emit_if_on(CUPTI_ACTIVITY_KIND_MEMCPY, record);
}
void standin_peer_copy(uint64_t bytes, uint64_t start, uint64_t end) {
  PEER_COPY record = {};
  record.bytes = bytes, record.start = start, record.end = end;
  emit_if_on(CUPTI_ACTIVITY_KIND_MEMCPY2, record);
}
void standin_memory(long operation, uint64_t address, uint64_t bytes, uint64_t time) {
  MEMORY record = {};
  record.memoryOperationType = CUpti_ActivityMemoryOperationType(operation);
  record.memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
  record.address = address, record.bytes = bytes, record.timestamp = time, record.contextId = 1;
  emit_if_on(CUPTI_ACTIVITY_KIND_MEMORY2, record);
}
void standin_call(const char* name, uint64_t start, uint64_t end, long correlation, const void* parameters) {
  for (auto [id, known] : functions)
    if (!strcmp(name, known)) return call(id, start, end, correlation, parameters, CUDA_SUCCESS);
  abort();
}
// A launch on the stand-in driver: its entry, and then its kernel and exit.
static thread_local struct { CUpti_CallbackData data; uint64_t scratch; CUresult status; } launch;
void standin_enter(const char* name, uintptr_t context) {
  static uint32_t correlation;
  launch = {{CUPTI_API_ENTER, "cuLaunchKernel", nullptr, &launch.status, name, CUcontext(context), uint32_t(context), &launch.scratch}};
  launch.data.correlationId = __atomic_add_fetch(&correlation, 1, __ATOMIC_SEQ_CST);
  notify(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, &launch.data);
}
// Each pass of a replay has its own record, unless STANDIN_SILENT is set.
void standin_exit(const Activity* activity, long graph, CUresult status) {
  std::unique_lock<std::recursive_mutex> held(state.lock);
  if (state.functions.count(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel))
    call(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, now(), now(), launch.data.correlationId, nullptr, status);
  KERNEL record = {};
  record.name = state.names.insert(launch.data.symbolName).first->c_str();
  record.start = activity->start, record.end = activity->end, record.deviceId = activity->device;
  record.contextId = launch.data.contextUid, record.correlationId = launch.data.correlationId, record.graphId = graph;
  record.gridY = record.gridZ = record.blockY = record.blockZ = 1;
  record.gridX = standin_shape[0], record.blockX = standin_shape[1];
  record.registersPerThread = standin_shape[2], record.dynamicSharedMemory = standin_shape[3];
  const size_t profiled = status ? 0 : profile_launch(record.contextId, *activity), passes = status ? 0 : profiled + !profiled;
  // One kind of record would serialise the program, and the other would add to the counts.
  const auto kind = profiled ? CUPTI_ACTIVITY_KIND_KERNEL : CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  if (passes && state.kinds.count(profiled ? CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL : CUPTI_ACTIVITY_KIND_KERNEL)) abort();
  for (size_t pass = 0; pass < passes && !(passes > 1 && getenv("STANDIN_SILENT")); pass++)
    emit_if_on(kind, record);
  if (places.context && !strcmp(record.name, "kernscope_empty_cache")) standin_hit(0, record.name, 16, "wait", 3, false);
  held.unlock();
  launch.status = status, launch.data.callbackSite = CUPTI_API_EXIT;
  notify(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, &launch.data);
}
// As on an H200: a launch with nothing traced writes its end over that of the graph's last traced launch.
void standin_replay(uintptr_t graph, uint64_t start, long correlation) {
  static std::map<uintptr_t, KERNEL*> last;
  uint64_t scratch;
  const CUresult status = CUDA_SUCCESS;
  CUpti_CallbackData data = {CUPTI_API_ENTER, "cuGraphLaunch", &graph, (void*)&status};
  data.correlationData = &scratch, data.correlationId = correlation;
  notify(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch, &data);
  std::unique_lock<std::recursive_mutex> held(state.lock);
  CUpti_ActivityMemset4 set = {};
  set.start = start, set.end = start + 1, set.graphId = graph, set.correlationId = correlation;
  emit_if_on(CUPTI_ACTIVITY_KIND_MEMSET, set);
  standin_kernel("node", start, start + 1000, 0, 7, correlation, graph, 1, 1, false);
  uint8_t *const first = state.current.bytes, *const end = first + state.current.used;
  if (state.kinds.count(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)) last[graph] = (KERNEL*)(end - SLOT);
  else if (auto* record = (uint8_t*)last[graph]; first <= record && record < end && last[graph]->graphId == graph) last[graph]->end = start + 1000;
  held.unlock();
  data.callbackSite = CUPTI_API_EXIT;
  notify(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch, &data);
}
void standin_record_of_kind(long kind) { emit(CUpti_Activity{CUpti_ActivityKind(kind)}); }
void standin_drop(long count) { state.dropped += count; }
#if CUPTI_API_VERSION >= 23
void standin_fatal_error() {
  CUpti_StateData data;
  data.notification = {CUPTI_ERROR_INVALID_DEVICE, "no such chip"};
  notify(CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR, &data);
  state.finalized = true;
}
#endif
}
