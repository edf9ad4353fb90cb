// Level Zero programs for the stand-in driver, where a kernel lasts a microsecond for each group.
// It is a program, and a library for Python.
#include <dlfcn.h>
#include <level_zero/ze_api.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <thread>
#include <vector>

#define CHECK(...) if (!(__VA_ARGS__)) fprintf(stderr, "failed: %s\n", #__VA_ARGS__), exit(1)
#define OK(...) CHECK((__VA_ARGS__) == ZE_RESULT_SUCCESS)
// Newer than our headers.
#define RECENT(name, ...) ((ze_result_t(*)(__VA_ARGS__))dlsym(dlopen("libze_loader.so.1", RTLD_LAZY), #name))

using Event = ze_event_handle_t;
using List = ze_command_list_handle_t;
constexpr uint64_t FOREVER = UINT64_MAX;

static ze_driver_handle_t driver;
static ze_device_handle_t device;
static ze_context_handle_t context;
static const ze_command_queue_desc_t QUEUE = {ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC, nullptr, 1};

struct Events {
  ze_event_pool_handle_t pool;
  Event at[3];
  explicit Events(ze_event_pool_flags_t flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE) {
    const ze_event_pool_desc_t wanted = {ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, nullptr, flags, 3};
    OK(zeEventPoolCreate(context, &wanted, 1, &device, &pool));
    for (ze_event_desc_t it = {ZE_STRUCTURE_TYPE_EVENT_DESC}; it.index < 3; it.index++) OK(zeEventCreate(pool, &it, at + it.index));
  }
  ~Events() {
    for (Event event : at) OK(zeEventDestroy(event));
    OK(zeEventPoolDestroy(pool));
  }
};

static List immediate() {
  List list;
  auto wanted = QUEUE;
  wanted.flags = getenv("IN_ORDER") ? 2 : 0;
  OK(zeCommandListCreateImmediate(context, device, &wanted, &list));
  return list;
}
static List regular() {
  List list;
  const ze_command_list_desc_t wanted = {ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC, nullptr, 1};
  OK(zeCommandListCreate(context, device, &wanted, &list));
  return list;
}
static ze_kernel_handle_t named(const char* name) {
  ze_kernel_handle_t kernel;
  const ze_kernel_desc_t wanted = {ZE_STRUCTURE_TYPE_KERNEL_DESC, nullptr, 0, name};
  OK(zeKernelCreate(ze_module_handle_t(1), &wanted, &kernel));
  OK(zeKernelSetGroupSize(kernel, 32, 2, 1));
  return kernel;
}
// Each kernel is destroyed at once, so that the next has its address.
static void launch(List list, const char* name, uint32_t microseconds, Event event = nullptr, Event after = nullptr) {
  const ze_group_count_t groups = {microseconds, 1, 1};
  const auto kernel = named(name);
  OK(zeCommandListAppendLaunchKernel(list, kernel, &groups, event, bool(after), &after));
  OK(zeKernelDestroy(kernel));
}
static void finish(List list) {
  Events done;
  OK(zeCommandListAppendBarrier(list, done.at[0], 0, nullptr));
  OK(zeEventHostSynchronize(done.at[0], FOREVER));
}
static uint32_t microseconds_of(Event event) {
  ze_kernel_timestamp_result_t times;
  OK(zeEventHostSynchronize(event, FOREVER));
  OK(zeEventQueryKernelTimestamp(event, &times));
  return uint32_t(times.global.kernelEnd - times.global.kernelStart) / 19.2 + 0.5;
}

// The first two span the timer's wrap.
static void plain(List list) {
  for (int i = 0; i < 3; i++) launch(list, "_Z4longv", 30000);
  for (int i = 0; i < 1000; i++) launch(list, "brief", 5);
  const ze_group_count_t none = {}, some = {40, 1, 1};
  auto kernel = named("other");
  CHECK(zeCommandListAppendLaunchKernel(list, kernel, &none, nullptr, 0, nullptr) == ZE_RESULT_ERROR_INVALID_ARGUMENT);
  OK(zeCommandListAppendLaunchCooperativeKernel(list, kernel, &some, nullptr, 0, nullptr));
  OK(zeCommandListAppendLaunchKernelIndirect(list, kernel, &some, nullptr, 0, nullptr));
  OK(zeCommandListAppendLaunchMultipleKernelsIndirect(list, 1, &kernel, &some.groupCountY, &some, nullptr, 0, nullptr));
}

static void copies(List list) {
  void *on_device, *pinned;
  static char sent[4096] = "text", back[4096];
  const ze_device_mem_alloc_desc_t of_device = {ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
  const ze_host_mem_alloc_desc_t of_host = {ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC};
  const ze_copy_region_t region = {0, 0, 0, 16, 8, 0};
  OK(zeMemAllocDevice(context, &of_device, 1 << 20, 8, device, &on_device));
  OK(zeMemAllocHost(context, &of_host, 4096, 8, &pinned));
  OK(zeCommandListAppendMemoryCopy(list, on_device, sent, 4096, nullptr, 0, nullptr));
  OK(zeCommandListAppendMemoryCopy(list, back, on_device, 2048, nullptr, 0, nullptr));
  OK(zeCommandListAppendMemoryFill(list, on_device, sent, 1, 8192, nullptr, 0, nullptr));
  OK(zeCommandListAppendMemoryCopyRegion(list, on_device, &region, 64, 0, (char*)on_device + 4096, &region, 64, 0, nullptr, 0, nullptr));
  OK(zeCommandListAppendMemoryCopyFromContext(list, back, context, pinned, 1024, nullptr, 0, nullptr));
  OK(zeCommandListAppendImageCopyToMemory(list, pinned, ze_image_handle_t(1), nullptr, nullptr, 0, nullptr));
  finish(list);
  CHECK(std::string(back) == "text");
  OK(zeMemFree(context, on_device));
  OK(zeMemFree(context, pinned));
}

static void events(List list) {
  Events plain, timed(ZE_EVENT_POOL_FLAG_HOST_VISIBLE | ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP), shared(ZE_EVENT_POOL_FLAG_IPC);
  for (int i = 0; i < 5; i++) {
    launch(list, "reset_by_host", 300, plain.at[0]);
    OK(zeEventHostSynchronize(plain.at[0], FOREVER));
    OK(zeEventHostReset(plain.at[0]));
  }
  for (int i = 0; i < 5; i++) launch(list, "never_reset", 2000 + i, plain.at[1]), finish(list);
  launch(list, "gate", 100, nullptr, timed.at[1]);
  for (int i = 0; i < 5; i++) {
    launch(list, "reset_by_device", 400 + i, plain.at[2]);
    OK(zeCommandListAppendEventReset(list, plain.at[2]));
  }
  launch(list, "shared", 500, shared.at[0]);
  launch(list, "profiled", 600, timed.at[0]);
  CHECK(zeEventQueryStatus(shared.at[0]) == ZE_RESULT_NOT_READY);
  OK(zeEventHostSignal(timed.at[1]));
  OK(zeEventHostSynchronize(shared.at[0], FOREVER));
  CHECK(microseconds_of(timed.at[0]) == 600);
}

// As SYCL has them: they are used again as soon as nothing refers to them.
static void counting_events(List list) {
  ze_result_t (*create)(ze_context_handle_t, ze_device_handle_t, const ze_event_pool_desc_t*, Event*);
  OK(zeDriverGetExtensionFunctionAddress(driver, "zexCounterBasedEventCreate2", (void**)&create));
  for (uint32_t flags : {0, 16}) {
    Event event;
    const ze_event_pool_desc_t wanted = {{}, nullptr, flags};
    OK(create(context, device, &wanted, &event));
    for (int i = 0; i < 20; i++) {
      launch(list, flags ? "profiled" : "plain", 1000 + i, event);
      if (flags) CHECK(microseconds_of(event) == 1000u + i);
    }
    Events gate;
    launch(list, "dropped", 100, event, gate.at[0]);
    launch(list, "kept", 200, event);
    OK(zeEventHostSignal(gate.at[0]));
    OK(zeEventHostSynchronize(event, FOREVER));
    OK(zeEventDestroy(event));
  }
}

static void executions(bool waits_for_each) {
  ze_command_queue_handle_t queue;
  OK(zeCommandQueueCreate(context, device, &QUEUE, &queue));
  Events events;
  List list = regular(), unused = regular();
  launch(unused, "never_executed", 100);
  launch(list, "first", 100, nullptr, events.at[2]);
  launch(list, "reset_by_list", 200, events.at[0]);
  OK(zeCommandListAppendEventReset(list, events.at[0]));
  launch(list, "reset_by_list", 202, events.at[0]);
  launch(list, "last", 300, events.at[1]);
  OK(zeCommandListClose(list));
  for (int i = 0; i < 10; i++) {
    OK(zeCommandQueueExecuteCommandLists(queue, 1, &list, nullptr));
    if (!waits_for_each && i < 9) continue;
    OK(zeEventHostSignal(events.at[2]));
    OK(zeCommandQueueSynchronize(queue, FOREVER));
    if (i % 2) OK(zeEventHostReset(events.at[1]));
  }
  OK(zeCommandListReset(list));
  launch(list, "refilled", 400);
  OK(zeCommandListClose(list));
  OK(zeCommandQueueExecuteCommandLists(queue, 1, &list, nullptr));
  OK(zeCommandQueueSynchronize(queue, FOREVER));
  for (List it : {list, unused}) OK(zeCommandListDestroy(it));
  OK(zeCommandQueueDestroy(queue));
}

static void copy_engine(List) {
  List list;
  Events events;
  ze_command_queue_handle_t queue;
  static char bytes[64];
  const ze_command_list_desc_t wanted = {ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC};
  OK(zeCommandListCreate(context, device, &wanted, &list));
  OK(zeCommandListAppendMemoryCopy(list, bytes, bytes + 32, 32, events.at[0], 0, nullptr));
  OK(zeCommandListAppendEventReset(list, events.at[0]));
  OK(zeCommandListClose(list));
  OK(zeCommandQueueCreate(context, device, &QUEUE, &queue));
  OK(zeCommandQueueExecuteCommandLists(queue, 1, &list, nullptr));
  OK(zeCommandQueueSynchronize(queue, FOREVER));
  OK(zeCommandListDestroy(list));
}

static void threads(List) {
  std::vector<std::thread> all;
  for (int i = 0; i < 8; i++)
    all.emplace_back([] {
      List own = immediate();
      for (int n = 0; n < 500; n++) launch(own, "threaded", 1);
      OK(zeCommandListDestroy(own));
    });
  for (auto& thread : all) thread.join();
}

static void forks(List list) {
  launch(list, "before", 100);
  if (!fork()) _exit(0);
  wait(nullptr);
  launch(list, "after", 100), finish(list);
  launch(list, "stuck", 100, nullptr, (new Events)->at[0]);
  _exit(0);
}

static void recent(List list) {
  const auto append = RECENT(zeCommandListAppendLaunchKernelWithArguments, List, ze_kernel_handle_t, ze_group_count_t, ze_group_count_t,
                             void**, void*, Event, uint32_t, Event*);
  OK(append(list, named("with_arguments"), {700, 1, 1}, {8, 4, 2}, nullptr, nullptr, nullptr, 0, nullptr));
  OK(RECENT(zeCommandListHostSynchronize, List, uint64_t)(list, FOREVER));
}

extern "C" List start() {
  uint32_t one = 1;
  const ze_context_desc_t wanted = {ZE_STRUCTURE_TYPE_CONTEXT_DESC};
  OK(zeInit(0));
  OK(zeDriverGet(&one, &driver));
  OK(zeDeviceGet(driver, &one, &device));
  if (getenv("STANDIN_TILES") && getenv("KERNSCOPE_SUB_DEVICES")) device = ze_device_handle_t(3);
  OK(zeContextCreate(driver, &wanted, &context));
  return immediate();
}

extern "C" void spin(List list, uint32_t microseconds) { launch(list, "spin", microseconds); }

extern "C" void run(const char* name) {
  const std::map<std::string, void (*)(List)> cases = {
      {"plain", plain}, {"copies", copies}, {"events", events}, {"counting_events", counting_events},
      {"regular", [](List) { executions(true); }}, {"overlapping", [](List) { executions(false); }},
      {"copy_engine", copy_engine}, {"threads", threads}, {"forks", forks}, {"recent", recent},
      {"counted", [](List list) { for (int i = 0; i < 60; i++) launch(list, i % 2 ? "busy" : "stalled", 10000); }},
  };
  List list = start();
  cases.at(name)(list);
  finish(list);
  OK(zeCommandListDestroy(list));
  OK(zeContextDestroy(context));
}

int main(int, char** words) { run(words[1]); }
