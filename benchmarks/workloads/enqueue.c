// enqueue COUNT [profiling [thread]]: prints the wall time of one empty OpenCL kernel, of four in
// turn. A second thread, though idle, makes the C library's locks and allocator slower.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

static void* idle(void* unused) { return pause(), unused; }

int main(int argc, char** argv) {
  if (argc > 3) pthread_create(&(pthread_t){0}, NULL, idle, NULL);
  cl_platform_id platform;
  cl_device_id device;
  if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL))
    return fputs("no OpenCL device\n", stderr), 1;
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  cl_command_queue queue = clCreateCommandQueue(context, device, argc > 2 ? CL_QUEUE_PROFILING_ENABLE : 0, NULL);
  const char* source = "kernel void a() {} kernel void b() {} kernel void c() {} kernel void d() {}";
  cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
  cl_kernel kernels[4];
  if (clBuildProgram(program, 0, NULL, NULL, NULL, NULL) || clCreateKernelsInProgram(program, 4, kernels, NULL))
    return fputs("the build failed\n", stderr), 1;

  const long warm_up = 1000, count = atol(argv[1]);
  size_t one = 1;
  double start = 0;
  for (long i = -warm_up; i < count; i++) {
    if (i == 0) clFinish(queue), start = now_ns();
    if (clEnqueueNDRangeKernel(queue, kernels[i & 3], 1, NULL, &one, &one, 0, NULL, NULL)) return 1;
  }
  clFinish(queue);
  printf("enqueue %.1f ns kernels %ld\n", (now_ns() - start) / count, warm_up + count);
}
