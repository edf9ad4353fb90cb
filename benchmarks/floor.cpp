// The least that tracing through CUPTI can cost: it asks for kernels, copies and launch records,
// and only counts them. Load it through CUDA_INJECTION64_PATH. With FLOOR_SAMPLES it is the least
// that `--sample 5%` can cost: kernels and copies alone, for 20 ms in every 400.
#include <cupti.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <mutex>
#include <thread>

#define CHECK(call) \
  if (int status = (call)) fprintf(stderr, "floor: %s gave %d\n", #call, status), abort()

static std::atomic<size_t> kernels, launches;

static void requested(uint8_t** buffer, size_t* size, size_t* most_records) {
  *size = 4 << 20;
  *buffer = (uint8_t*)calloc(1, *size);
  *most_records = 0;
}

static void completed(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t valid) {
  size_t count = 0, calls = 0;
  for (CUpti_Activity* record = nullptr; cuptiActivityGetNextRecord(buffer, valid, &record) == CUPTI_SUCCESS;)
    count += record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, calls += record->kind == CUPTI_ACTIVITY_KIND_DRIVER;
  kernels += count, launches += calls;
  free(buffer);
}

static std::mutex switching;
static bool is_over;

static void trace_work(bool on) {
  for (auto kind : {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET})
    CHECK(on ? cuptiActivityEnable(kind) : cuptiActivityDisable(kind));
}

static void sample() {
  for (bool on = true;; on = !on) {
    std::this_thread::sleep_for(std::chrono::milliseconds(on ? 380 : 20));
    std::lock_guard<std::mutex> held(switching);
    if (is_over) return;
    trace_work(on);
  }
}

static void finish() {
  std::lock_guard<std::mutex> held(switching);
  is_over = true;
  CHECK(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
  fprintf(stderr, "floor: kernels %zu launches %zu\n", kernels.load(), launches.load());
}

static void on_context(void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {
  static std::once_flag first;
  std::call_once(first, [] {
    atexit(finish);
    if (getenv("FLOOR_SAMPLES")) std::thread(sample).detach();
  });
}

extern "C" int InitializeInjection() {
  CUpti_SubscriberHandle subscriber;
  CHECK(cuptiSubscribe(&subscriber, on_context, nullptr));
  CHECK(cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED));
  uint8_t yes = 1;
  size_t size = sizeof yes;
  CHECK(cuptiActivitySetAttribute(CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, &size, &yes));
  CHECK(cuptiActivityRegisterCallbacks(requested, completed));
  if (getenv("FLOOR_SAMPLES")) return 1;
  trace_work(true);
  for (auto id : {CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx,
                  CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch})
    CHECK(cuptiActivityEnableDriverApi(id, 1));
  return 1;
}
