// opencl_cases NAME: one OpenCL situation with known counts, on the first device of the first
// platform whose name has $PLATFORM in it.
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(call)                                                 \
  for (int status_ = (call); status_; exit(1))                      \
  fprintf(stderr, "line %d: error %d\n", __LINE__, status_)

static cl_device_id device;
static cl_context context;
static cl_command_queue queue;
static cl_program program;
static cl_kernel tick, tock;
static char host[1 << 20];

static void set_up(void) {
  cl_platform_id platforms[8];
  cl_uint count, chosen = 0;
  CHECK(clGetPlatformIDs(8, platforms, &count));
  for (char name[256]; getenv("PLATFORM") && chosen < count; chosen++) {
    CHECK(clGetPlatformInfo(platforms[chosen], CL_PLATFORM_NAME, sizeof name, name, NULL));
    if (strstr(name, getenv("PLATFORM"))) break;
  }
  CHECK(chosen == count);
  CHECK(clGetDeviceIDs(platforms[chosen], CL_DEVICE_TYPE_ALL, 1, &device, NULL));
  context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
  const char* source = "kernel void tick() {} kernel void tock() {}";
  program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
  CHECK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
  tick = clCreateKernel(program, "tick", NULL);
  tock = clCreateKernel(program, "tock", NULL);
}

static void launch(cl_command_queue on, cl_kernel kernel, cl_event after, cl_event* event) {
  size_t one = 1;
  CHECK(clEnqueueNDRangeKernel(on, kernel, 1, NULL, &one, &one, !!after, after ? &after : NULL, event));
}

static void finished_ticks(int count) {
  for (int i = 0; i < count; i++) launch(queue, tick, NULL, NULL);
  CHECK(clFinish(queue));
}

static void shapes(void) {
  size_t global[] = {64, 8}, local[] = {16, 2};
  for (int i = 0; i < 3; i++) CHECK(clEnqueueNDRangeKernel(queue, tick, 2, NULL, global, local, 0, NULL, NULL));
  for (int i = 0; i < 2; i++) CHECK(clEnqueueNDRangeKernel(queue, tick, 1, NULL, global, NULL, 0, NULL, NULL));
  CHECK(clEnqueueTask(queue, tock, 0, NULL, NULL));
  CHECK(clFinish(queue));
  printf("%d\n", getpid());
}

static void transfers(void) {
  size_t origin[3] = {0}, box[] = {16, 4, 2}, pixels[] = {8, 8, 1};
  cl_mem a = clCreateBuffer(context, 0, 1 << 20, NULL, NULL), b = clCreateBuffer(context, 0, 1 << 19, NULL, NULL);
  cl_mem image = clCreateImage(context, 0, &(cl_image_format){CL_RGBA, CL_FLOAT},
                               &(cl_image_desc){CL_MEM_OBJECT_IMAGE2D, 8, 8}, NULL, NULL);
  CHECK(clEnqueueWriteBuffer(queue, a, CL_TRUE, 0, 1000, host, 0, NULL, NULL));
  CHECK(clEnqueueWriteBufferRect(queue, a, CL_FALSE, origin, origin, box, 0, 0, 0, 0, host, 0, NULL, NULL));
  CHECK(clEnqueueWriteImage(queue, image, CL_TRUE, origin, pixels, 0, 0, host, 0, NULL, NULL));
  CHECK(clEnqueueCopyBuffer(queue, a, b, 0, 0, 300, 0, NULL, NULL));
  CHECK(clEnqueueCopyImageToBuffer(queue, image, b, origin, pixels, 0, 0, NULL, NULL));
  CHECK(clEnqueueFillBuffer(queue, b, "abcd", 4, 0, 400, 0, NULL, NULL));
  CHECK(clEnqueueReadBuffer(queue, b, CL_TRUE, 0, 500, host, 0, NULL, NULL));
  char* mapped = clEnqueueMapBuffer(queue, b, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, 600, 0, NULL, NULL, NULL);
  CHECK(memcmp(mapped, "abcdabcd", 8) || memcmp(host, "abcdabcd", 8));
  CHECK(clEnqueueUnmapMemObject(queue, b, mapped, 0, NULL, NULL));
  CHECK(clFinish(queue));
}

static void memory(void) {
  clReleaseMemObject(clCreateBuffer(context, 0, 3 << 20, NULL, NULL));
  clCreateBuffer(context, 0, 2 << 20, NULL, NULL);
  clCreateBuffer(context, 0, 2 << 20, NULL, NULL);
  clCreateBuffer(context, CL_MEM_USE_HOST_PTR, sizeof host, host, NULL);
  finished_ticks(1);
}

static void shared_memory(void) {
  char* shared = clSVMAlloc(context, CL_MEM_READ_WRITE, 4096, 0);
  CHECK(clEnqueueSVMMemcpy(queue, CL_TRUE, shared + 64, host, 100, 0, NULL, NULL));
  CHECK(clEnqueueSVMMemcpy(queue, CL_TRUE, host, shared, 200, 0, NULL, NULL));
  clSVMFree(context, shared);
}

static void show_queue(cl_command_queue on) {
  cl_ulong flags = 99, list[8] = {0}, time;
  size_t size = 99, huge = 1 << 20;
  cl_uint references;
  cl_event event, gate = clCreateUserEvent(context, NULL), untouched = (cl_event)1;
  printf("flags %d", clGetCommandQueueInfo(on, CL_QUEUE_PROPERTIES, sizeof flags, &flags, NULL));
  printf(" %lu list %d", flags, clGetCommandQueueInfo(on, CL_QUEUE_PROPERTIES_ARRAY, sizeof list, list, &size));
  printf(" %zu %lu %lu %lu\n", size, list[0], list[1], list[2]);
  printf("bad group %d", clEnqueueNDRangeKernel(on, tick, 1, NULL, &huge, &huge, 0, NULL, &untouched));
  cl_mem byte = clCreateBuffer(context, 0, 1, NULL, NULL);
  printf(" bad size %d %p\n", clEnqueueReadBuffer(on, byte, CL_TRUE, 0, 2, host, 0, NULL, NULL), (void*)untouched);
  launch(on, tick, gate, &event);
  CHECK(clGetEventInfo(event, CL_EVENT_REFERENCE_COUNT, sizeof references, &references, NULL));
  CHECK(clSetUserEventStatus(gate, CL_COMPLETE) || clFinish(on));
  printf("references %u times %d\n", references,
         clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof time, &time, NULL));
  CHECK(clReleaseEvent(event) || clReleaseEvent(gate) || clReleaseCommandQueue(on));
}

// Prints everything that a profiling queue or a held event could change.
static void visible(void) {
  cl_queue_properties lists[][3] = {{0}, {CL_QUEUE_PROPERTIES, 0}, {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE}};
  for (int i = 0; i < 3; i++) show_queue(clCreateCommandQueueWithProperties(context, device, lists[i], NULL));
  show_queue(clCreateCommandQueue(context, device, 0, NULL));
  show_queue(queue);
  cl_int status;
  clCreateCommandQueueWithProperties(context, device, (cl_queue_properties[]){12345, 1, 0}, &status);
  cl_uint platforms;
  CHECK(clGetPlatformIDs(0, NULL, &platforms));
  printf("bad list %d no events %d platforms %u\n", status, clWaitForEvents(0, NULL), platforms);
}

static void stuck(void) {
  cl_command_queue any_order = clCreateCommandQueue(context, device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, NULL);
  launch(any_order, tock, clCreateUserEvent(context, NULL), NULL);
  cl_event events[100];
  for (int i = 0; i < 100; i++) launch(any_order, tick, NULL, &events[i]);
  CHECK(clWaitForEvents(100, events));
}

static void no_finish(void) {
  cl_event last;
  for (int i = 0; i < 100; i++) launch(queue, tick, NULL, i == 99 ? &last : NULL);
  CHECK(clFlush(queue));
  for (cl_int status = CL_QUEUED; status != CL_COMPLETE; usleep(1000))
    CHECK(clGetEventInfo(last, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
}

static void* own_queue_ticks(void* unused) {
  cl_command_queue own = clCreateCommandQueue(context, device, 0, NULL);
  cl_kernel kernel = clCreateKernel(program, "tick", NULL);
  for (int i = 0; i < 5000; i++) launch(own, kernel, NULL, NULL);
  CHECK(clFinish(own) || clReleaseCommandQueue(own));
  return unused;
}

static void threads(void) {
  pthread_t all[8];
  finished_ticks(1);
  for (int i = 0; i < 8; i++) pthread_create(&all[i], NULL, own_queue_ticks, NULL);
  for (int i = 0; i < 8; i++) pthread_join(all[i], NULL);
}

static _Atomic int callbacks;
static void enqueue_tock(cl_event event, cl_int status, void* on) {
  launch(on, tock, NULL, NULL);
  callbacks++;
}

static void callback(void) {
  cl_command_queue other = clCreateCommandQueue(context, device, 0, NULL);
  for (int i = 0; i < 500; i++) {
    cl_event event;
    launch(queue, tick, NULL, &event);
    CHECK(clSetEventCallback(event, CL_COMPLETE, enqueue_tock, other) || clReleaseEvent(event));
  }
  CHECK(clFinish(queue));
  while (callbacks < 500) usleep(1000);
  CHECK(clFinish(other));
}

static void reused_handles(void) {
  for (int i = 0; i < 30; i++) {
    cl_kernel kernel = clCreateKernel(program, i % 3 ? "tick" : "tock", NULL);
    launch(queue, kernel, NULL, NULL);
    CHECK(clFinish(queue) || clReleaseKernel(kernel));
  }
}

static void forks(void) {
  finished_ticks(10);
  for (int i = 0; i < 3; i++) {
    if (!fork()) finished_ticks(100), _exit(0);
    wait(NULL);
  }
}

static void child(void) { finished_ticks(10); CHECK(system("exec /proc/$PPID/exe _exit")); }
static void quick(void) { finished_ticks(100), _exit(0); }
static void replaced(void) { finished_ticks(100), execl("/proc/self/exe", "cases", "_exit", NULL); }
static void killed(void) { finished_ticks(100), sleep(1), raise(SIGKILL); }
static void late_ticks(void) { finished_ticks(5); }
static void hundred(void) { finished_ticks(100); }
static void nothing(void) {}

int main(int count, char** arguments) {
  struct { const char* name; void (*run)(void); } cases[] = {
      {"shapes", shapes}, {"transfers", transfers}, {"memory", memory}, {"shared_memory", shared_memory},
      {"visible", visible}, {"stuck", stuck}, {"no_finish", no_finish}, {"threads", threads},
      {"callback", callback}, {"reused_handles", reused_handles}, {"forks", forks}, {"child", child},
      {"_exit", quick}, {"exec", replaced}, {"killed", killed}, {"at_exit", hundred}, {"nothing", nothing}};
  if (!strcmp(arguments[1], "at_exit")) atexit(late_ticks);
  set_up();
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
    if (!strcmp(arguments[1], cases[i].name)) return cases[i].run(), 0;
  return 2;
}
