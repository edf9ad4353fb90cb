// mixed STEPS PERCENT: eight OpenCL kernels a step, from a few µs to about a millisecond on a CPU.
// The one named `varied` does PERCENT of its usual work.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <stdlib.h>

static const char* source =
    "#define CHAIN(name) kernel void name(global float* x, int n) {"
    "  float a = x[get_global_id(0)]; while (n--) a = a * 0.5f + 1; x[get_global_id(0)] = a; }\n"
    "#define SWEEP(name) kernel void name(global float* x, int n) {"
    "  for (int i = 0; i < n; i++) x[get_global_id(0) * n + i] += 1; }\n"
    "CHAIN(varied) CHAIN(chain_long) CHAIN(chain_short) CHAIN(chain_tiny)"
    "SWEEP(sweep_long) SWEEP(sweep_middle) SWEEP(sweep_short) SWEEP(sweep_tiny)";

int main(int count, char** arguments) {
  cl_platform_id platform;
  cl_device_id device;
  if (count != 3 || clGetPlatformIDs(1, &platform, 0)) return 1;
  if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, 0)) return 1;
  cl_context context = clCreateContext(0, 1, &device, 0, 0, 0);
  cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, 0, 0);
  cl_program program = clCreateProgramWithSource(context, 1, &source, 0, 0);
  if (clBuildProgram(program, 0, 0, 0, 0, 0)) return 1;
  const char* names[] = {"varied",     "chain_long",   "chain_short", "chain_tiny",
                         "sweep_long", "sweep_middle", "sweep_short", "sweep_tiny"};
  int work[] = {20 * atoi(arguments[2]), 3000, 300, 3, 40000, 10000, 1000, 10};
  size_t items = 64, group = 1, bytes = items * 40000 * sizeof(float);
  cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, bytes, calloc(bytes, 1), 0);
  cl_kernel kernels[8];
  for (int k = 0; k < 8; k++) {
    kernels[k] = clCreateKernel(program, names[k], 0);
    clSetKernelArg(kernels[k], 0, sizeof buffer, &buffer);
    clSetKernelArg(kernels[k], 1, sizeof(int), &work[k]);
  }
  for (int i = 0; i < 8 * atoi(arguments[1]); i++)
    if (clEnqueueNDRangeKernel(queue, kernels[i % 8], 1, 0, &items, &group, 0, 0, 0)) return 1;
  return clFinish(queue) != 0;
}
