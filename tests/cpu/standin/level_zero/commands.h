// Lists, events and memory. Each queue is a thread, on which a kernel lasts a microsecond for each
// group and a transfer for each KiB. The kernels' timer wraps 50 ms after the first of them starts.

using Event = ze_event_handle_t;
using List = ze_command_list_handle_t;
using Step = std::function<void()>;
#define WAITS uint32_t count, Event* waits
#define LOCKED std::lock_guard<std::mutex> locked(everything);

static std::mutex& everything = *new std::mutex;
static std::atomic<int> unfinished_steps;

static uint64_t ticks_at(uint64_t time) {
  static const uint64_t origin = now();
  return (5ul << 32) + (int64_t(time - origin) - 50000000) * int64_t(TICKS_PER_SECOND / 100000) / 10000;
}
template <class Test> static void wait_until(Test test) { while (!test()) usleep(20); }

struct _ze_context_handle_t { std::atomic<int> objects; };
struct _ze_event_pool_handle_t { ze_context_handle_t context; ze_event_pool_desc_t description; std::atomic<int> events; };
struct _ze_event_handle_t {
  ze_event_pool_handle_t pool;
  bool has_timestamps, counts;
  std::atomic<int> uses, signals_to_come;
  std::atomic<bool> is_signalled;
  ze_kernel_timestamp_result_t times;
  // An in-order list converts an event to one that counts, unless some list is to reset it.
  bool is_converted, stays_plain;
  ze_command_queue_handle_t queue;
  bool is_ready() { return is_signalled && !(counts && signals_to_come); }
};
struct _ze_kernel_handle_t { std::string name; uint32_t group_size; };
struct _ze_command_queue_handle_t {
  std::deque<Step> steps;
  std::condition_variable has_steps;
  std::atomic<int> unfinished{};
  bool is_gone = false;
  _ze_command_queue_handle_t() {
    std::thread([this] {
      for (Step step;; step(), unfinished--, unfinished_steps--) {
        std::unique_lock<std::mutex> locked(everything);
        has_steps.wait(locked, [this] { return !steps.empty(); });
        step = std::move(steps.front()), steps.pop_front();
      }
    }).detach();
  }
  void add(Step step) { LOCKED unfinished++, unfinished_steps++, steps.push_back(std::move(step)), has_steps.notify_one(); }
  void wait() { wait_until([this] { return !unfinished; }); }
};
struct Command { Event event; std::vector<Event> waits; uint64_t nanoseconds; Step effect; };
struct _ze_command_list_handle_t {
  ze_context_handle_t context;
  ze_device_handle_t device;
  ze_command_queue_handle_t queue;
  bool is_synchronous, only_copies, in_order, is_closed;
  std::vector<Command> commands;
};
struct Allocation { size_t bytes; ze_memory_type_t type; };
static auto& allocations = *new std::map<const char*, Allocation>;

static void submit(ze_command_queue_handle_t queue, const Command& it) {
  if (it.event) it.event->uses++, it.event->signals_to_come++;
  queue->add([it] {
    for (Event event : it.waits) wait_until([&] { return bool(event->is_signalled); });
    const uint64_t start = now(), end = start + it.nanoseconds;
    if (it.effect) it.effect();
    const timespec until = {time_t(end / 1000000000), long(end % 1000000000)};
    if (it.nanoseconds) clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, nullptr);
    LOCKED
    if (it.event) it.event->times = {{uint32_t(ticks_at(start)), uint32_t(ticks_at(end))}, {1, 2}}, it.event->uses--, it.event->signals_to_come--, it.event->is_signalled = true;
  });
}
static ze_result_t append(List list, Event event, WAITS, uint64_t nanoseconds, Step effect = {}) {
  REQUIRE(!list->is_closed && (!event || !event->pool || event->pool->context == list->context))
  if (event) event->is_converted = list->in_order && !event->stays_plain, event->queue = list->queue;
  const Command command = {event, {waits, waits + count}, nanoseconds, effect};
  list->queue ? submit(list->queue, command) : list->commands.push_back(command);
  if (list->is_synchronous) list->queue->wait();
DONE
static void report_activity(double active, double stall) {
  const Change change = {double(now()), active, stall};
  const int file = open(getenv("STANDIN_ACTIVITY") ?: "/dev/null", O_WRONLY | O_APPEND | O_CREAT, 0600);
  REQUIRE(write(file, &change, sizeof change) == sizeof change)
  close(file);
}

CALL(global_timestamps, ze_device_handle_t, uint64_t* host, uint64_t* device) *host = 1, *device = ticks_at(now()) % (1ul << 36); DONE
CALL(create_context, ze_driver_handle_t, const ze_context_desc_t* it, ze_context_handle_t* context)
  REQUIRE(it->stype == ZE_STRUCTURE_TYPE_CONTEXT_DESC && !it->flags)
  *context = new _ze_context_handle_t{};
DONE
CALL(destroy_context, ze_context_handle_t it) REQUIRE(!it->objects) delete it; DONE
CALL(wait_for_device, ze_device_handle_t) wait_until([] { return !unfinished_steps; }); DONE

CALL(create_queue, ze_context_handle_t, ze_device_handle_t, const ze_command_queue_desc_t*, ze_command_queue_handle_t* queue)
  *queue = new _ze_command_queue_handle_t;
DONE
CALL(destroy_queue, ze_command_queue_handle_t it) REQUIRE(!it->unfinished) DONE
CALL(wait_for_queue, ze_command_queue_handle_t it, uint64_t) it->wait(); DONE
CALL(execute, ze_command_queue_handle_t queue, uint32_t count, List* lists, ze_fence_handle_t)
  for (List* list = lists; list < lists + count; list++) {
    REQUIRE((*list)->is_closed)
    for (auto& command : (*list)->commands) submit(queue, command);
  }
DONE

CALL(create_list, ze_context_handle_t context, ze_device_handle_t device, const ze_command_list_desc_t* it, List* list)
  *list = new _ze_command_list_handle_t{context, device, nullptr, false, it->commandQueueGroupOrdinal == 0}, context->objects++;
DONE
CALL(create_immediate, ze_context_handle_t context, ze_device_handle_t device, const ze_command_queue_desc_t* it, List* list)
  REQUIRE(it->stype == ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC)
  *list = new _ze_command_list_handle_t{context, device, new _ze_command_queue_handle_t, it->mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS, it->ordinal == 0, bool(it->flags & 2)};
  context->objects++;
DONE
CALL(destroy_list, List it) if (it->queue) it->queue->wait(), it->queue->is_gone = true; it->context->objects--; delete it; DONE
CALL(close_list, List it) it->is_closed = true; DONE
CALL(reset_list, List it) it->is_closed = false, it->commands.clear(); DONE
CALL(wait_for_list, List it, uint64_t) it->queue->wait(); DONE
CALL(device_of_list, List it, ze_device_handle_t* device) *device = it->device; DONE
CALL(context_of_list, List it, ze_context_handle_t* context) *context = it->context; DONE
CALL(is_immediate, List it, ze_bool_t* answer) *answer = bool(it->queue); DONE

CALL(launch, List list, ze_kernel_handle_t kernel, const ze_group_count_t* groups, Event event, WAITS)
  if (!groups->groupCountX) return ZE_RESULT_ERROR_INVALID_ARGUMENT;
  REQUIRE(!list->only_copies)
  const bool is_busy = kernel->name == "busy", is_counted = is_busy || kernel->name == "stalled";
  const uint64_t nanoseconds = groups->groupCountX * (kernel->name == "kernscope_empty_cache" ? 10ul : 1000ul);
  return append(list, event, count, waits, nanoseconds, [=] {
    if (is_counted) report_activity(is_busy ? 80 : 5, is_busy ? 10 : 60), usleep(nanoseconds / 1000), report_activity(0, 0);
  });
}
CALL(launch_with_arguments, List list, ze_kernel_handle_t kernel, ze_group_count_t groups, ze_group_count_t, void**, const void*, Event event, WAITS)
  return launch(list, kernel, &groups, event, count, waits);
}
CALL(launch_several, List list, uint32_t, ze_kernel_handle_t*, const uint32_t*, const ze_group_count_t*, Event event, WAITS) return append(list, event, count, waits, 7000); }
CALL(copy, List list, void* to, const void* from, size_t bytes, Event event, WAITS) return append(list, event, count, waits, bytes, [=] { memcpy(to, from, bytes); }); }
CALL(fill_memory, List list, void*, const void*, size_t, size_t bytes, Event event, WAITS) return append(list, event, count, waits, bytes); }
CALL(copy_region, List list, void*, const ze_copy_region_t*, uint32_t, uint32_t, const void*, const ze_copy_region_t*, uint32_t, uint32_t, Event event, WAITS)
  return append(list, event, count, waits, 1000);
}
CALL(copy_from_context, List list, void*, ze_context_handle_t, const void*, size_t bytes, Event event, WAITS) return append(list, event, count, waits, bytes); }
CALL(copy_image_out, List list, void*, ze_image_handle_t, const ze_image_region_t*, Event event, WAITS) return append(list, event, count, waits, 1000); }
CALL(barrier, List list, Event event, WAITS) return append(list, event, count, waits, 0); }
CALL(append_wait, List list, WAITS) return append(list, nullptr, count, waits, 0); }
CALL(append_reset, List list, Event event) event->stays_plain = true; return append(list, nullptr, 0, nullptr, 0, [=] { LOCKED event->is_signalled = false, event->times = {}; }); }
CALL(append_query, List list, uint32_t sources, Event* source, void* to, const size_t* offsets, Event event, WAITS)
  REQUIRE(sources == 1 && !offsets && (*source)->has_timestamps && !list->only_copies && !list->queue)
  return append(list, event, count, waits, 0, [to, from = *source] { LOCKED *(ze_kernel_timestamp_result_t*)to = from->times; });
}

CALL(create_pool, ze_context_handle_t context, const ze_event_pool_desc_t* it, uint32_t, ze_device_handle_t*, ze_event_pool_handle_t* pool)
  const auto has = [&](int flag) { return it->flags & flag; };
  REQUIRE(it->stype == ZE_STRUCTURE_TYPE_EVENT_POOL_DESC && !(has(ZE_EVENT_POOL_FLAG_IPC) && has(ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP)))
  if (getenv("STANDIN_FEW_EVENTS") && it->count > 100) return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
  *pool = new _ze_event_pool_handle_t{context, *it}, context->objects++;
DONE
CALL(destroy_pool, ze_event_pool_handle_t it) REQUIRE(!it->events) it->context->objects--; delete it; DONE
CALL(create_event, ze_event_pool_handle_t pool, const ze_event_desc_t* it, Event* event)
  REQUIRE(it->stype == ZE_STRUCTURE_TYPE_EVENT_DESC && it->index < pool->description.count)
  *event = new _ze_event_handle_t{pool, bool(pool->description.flags & ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP)}, pool->events++;
DONE
// Bit 4 of its flags asks for timestamps.
CALL(create_counting_event, ze_context_handle_t, ze_device_handle_t, const ze_event_pool_desc_t* it, Event* event)
  *event = new _ze_event_handle_t{nullptr, bool(it->flags & 16), true};
DONE
CALL(extension, ze_driver_handle_t, const char* name, void** function)
  REQUIRE(!strcmp(name, "zexCounterBasedEventCreate2"))
  *function = (void*)create_counting_event;
DONE
// It is kept, so that a later use is seen.
CALL(destroy_event, Event it) LOCKED REQUIRE(!it->uses) it->uses = -1; if (it->pool) it->pool->events--; DONE
CALL(signal_event, Event it) it->is_signalled = true; DONE
CALL(wait_for_event, Event it, uint64_t) wait_until([&] { return it->is_ready(); }); DONE
// Intel's driver would wait in the one case, and write to freed memory in the other.
#define ASKED LOCKED \
  REQUIRE(it->uses >= 0 && !(it->has_timestamps && (it->counts || it->is_converted) && it->signals_to_come)) \
  REQUIRE(!it->queue || !it->queue->is_gone)
CALL(event_status, Event it) ASKED return it->is_ready() ? ZE_RESULT_SUCCESS : ZE_RESULT_NOT_READY; }
CALL(reset_event, Event it) LOCKED REQUIRE(!it->uses && !it->counts) it->queue = nullptr, it->is_signalled = false, it->times = {}; DONE
CALL(event_timestamps, Event it, ze_kernel_timestamp_result_t* times) ASKED
  REQUIRE(it->has_timestamps)
  return *times = it->times, it->is_ready() ? ZE_RESULT_SUCCESS : ZE_RESULT_NOT_READY;
}

static ze_result_t allocate(ze_context_handle_t context, Allocation it, void** address) {
  LOCKED allocations[(char*)(*address = malloc(it.bytes))] = it, context->objects++;
DONE
CALL(allocate_device, ze_context_handle_t context, const ze_device_mem_alloc_desc_t* it, size_t bytes, size_t, ze_device_handle_t, void** address)
  REQUIRE(it->stype == ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC)
  return allocate(context, {bytes, ZE_MEMORY_TYPE_DEVICE}, address);
}
CALL(allocate_host, ze_context_handle_t context, const ze_host_mem_alloc_desc_t* it, size_t bytes, size_t, void** address)
  REQUIRE(it->stype == ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC)
  return allocate(context, {bytes, ZE_MEMORY_TYPE_HOST}, address);
}
CALL(free_memory, ze_context_handle_t context, void* address) LOCKED REQUIRE(allocations.erase((char*)address)) free(address), context->objects--; DONE
CALL(allocation, ze_context_handle_t, const void* address, ze_memory_allocation_properties_t* it, ze_device_handle_t* device) LOCKED
  REQUIRE(it->stype == ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES)
  it->type = ZE_MEMORY_TYPE_UNKNOWN;
  for (auto [start, known] : allocations)
    if (start <= address && address < start + known.bytes) it->type = known.type;
  *device = ze_device_handle_t(uintptr_t(it->type == ZE_MEMORY_TYPE_DEVICE));
DONE

// The code goes to the file STANDIN_SPIRV.
CALL(create_module, ze_context_handle_t, ze_device_handle_t, const ze_module_desc_t* it, ze_module_handle_t* module, ze_module_build_log_handle_t*)
  REQUIRE(it->stype == ZE_STRUCTURE_TYPE_MODULE_DESC && it->format == ZE_MODULE_FORMAT_IL_SPIRV)
  FILE* file = fopen(getenv("STANDIN_SPIRV") ?: "/dev/null", "w");
  fwrite(it->pInputModule, 1, it->inputSize, file), fclose(file);
  *module = ze_module_handle_t(1);
DONE
CALL(destroy_module, ze_module_handle_t) DONE
CALL(create_kernel, ze_module_handle_t, const ze_kernel_desc_t* it, ze_kernel_handle_t* kernel)
  REQUIRE(it->stype == ZE_STRUCTURE_TYPE_KERNEL_DESC)
  *kernel = new _ze_kernel_handle_t{it->pKernelName};
DONE
CALL(destroy_kernel, ze_kernel_handle_t it) delete it; DONE
CALL(set_group_size, ze_kernel_handle_t it, uint32_t x, uint32_t, uint32_t) it->group_size = x; DONE
CALL(set_argument, ze_kernel_handle_t, uint32_t, size_t, const void*) DONE
CALL(kernel_name, ze_kernel_handle_t it, size_t* size, char* name) name ? void(strncpy(name, it->name.c_str(), *size)) : void(*size = it->name.size() + 1); DONE
CALL(kernel_properties, ze_kernel_handle_t, ze_kernel_properties_t* it)
  REQUIRE(it->stype == ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES)
  it->localMemSize = 512, it->privateMemSize = 48;
DONE
