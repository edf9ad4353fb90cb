// A user's own preload, CUDA injection or OpenCL layer, which says what it sees.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <stdio.h>
#include <unistd.h>

pid_t getppid(void) { return 4242; }

int InitializeInjection(void) { return puts("injected"), 1; }

static const cl_icd_dispatch* below;
static cl_icd_dispatch own;

static cl_command_queue create_queue(cl_context context, cl_device_id device,
                                     const cl_queue_properties* properties, cl_int* status) {
  printf("layer saw properties %s\n", properties ? "given" : "left out");
  fflush(stdout);
  return below->clCreateCommandQueueWithProperties(context, device, properties, status);
}

cl_int clGetLayerInfo(cl_layer_info name, size_t room, void* into, size_t* size) {
  *(cl_layer_api_version*)into = CL_LAYER_API_VERSION_100;
  return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint entries, const cl_icd_dispatch* target, cl_uint* own_entries,
                   const cl_icd_dispatch** table) {
  below = target;
  own.clCreateCommandQueueWithProperties = create_queue;
  *own_entries = sizeof own / sizeof(void*);
  *table = &own;
  return CL_SUCCESS;
}
