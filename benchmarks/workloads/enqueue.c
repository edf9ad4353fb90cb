// enqueue COUNT [WORDS]: prints the wall time of one empty OpenCL kernel, of four in turn.
//
// The words add, in the program itself, what any tool with a timeline must pay for: "profiling" for
// such a queue, "events" to read each kernel's times, and "thread" for an idle second thread.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static double now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

static void* idle(void* unused) { return pause(), unused; }

enum { BATCH = 16 };

static void read_and_release(cl_event events[BATCH]) {
  cl_int status;
  cl_ulong time;
  clGetEventInfo(events[BATCH - 1], CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
  for (int i = 0; i < BATCH; i++) {
    clGetEventProfilingInfo(events[i], CL_PROFILING_COMMAND_QUEUED, sizeof time, &time, NULL);
    clGetEventProfilingInfo(events[i], CL_PROFILING_COMMAND_START, sizeof time, &time, NULL);
    clGetEventProfilingInfo(events[i], CL_PROFILING_COMMAND_END, sizeof time, &time, NULL);
    clReleaseEvent(events[i]);
  }
}

int main(int argc, char** argv) {
  const char* words = argc > 2 ? argv[2] : "";
  const int reads_events = strstr(words, "events") != NULL;
  if (strstr(words, "thread")) pthread_create(&(pthread_t){0}, NULL, idle, NULL);
  cl_platform_id platform;
  cl_device_id device;
  if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL))
    return fputs("no OpenCL device\n", stderr), 1;
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  cl_command_queue queue = clCreateCommandQueue(context, device, strstr(words, "profiling") ? CL_QUEUE_PROFILING_ENABLE : 0, NULL);
  const char* source = "kernel void a() {} kernel void b() {} kernel void c() {} kernel void d() {}";
  cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
  cl_kernel kernels[4];
  if (clBuildProgram(program, 0, NULL, NULL, NULL, NULL) || clCreateKernelsInProgram(program, 4, kernels, NULL))
    return fputs("the build failed\n", stderr), 1;

  const long warm_up = 1024, count = atol(argv[1]);
  size_t one = 1;
  double start = 0;
  cl_event events[BATCH];
  for (long i = -warm_up; i < count; i++) {
    if (i == 0) clFinish(queue), start = now_ns();
    cl_event* event = reads_events ? &events[i & (BATCH - 1)] : NULL;
    if (clEnqueueNDRangeKernel(queue, kernels[i & 3], 1, NULL, &one, &one, 0, NULL, event)) return 1;
    if (event == &events[BATCH - 1]) read_and_release(events);
  }
  clFinish(queue);
  printf("enqueue %.1f ns kernels %ld\n", (now_ns() - start) / count, warm_up + count);
}
