// cuda_cases NAME: one CUDA situation with known counts, which test_cuda.py states.
#include <cuda.h>
#include <nvtx3/nvToolsExt.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <thread>
#include <vector>

#define CHECK(call)                                                  \
  if (int status = (call)) {                                         \
    fprintf(stderr, "line %d: error %d\n", __LINE__, status);        \
    exit(1);                                                         \
  }

constexpr size_t MiB = 1 << 20;

__global__ void tick() {}
__global__ void tock() {}
__global__ void spin(long ns) {
  auto now = [] { long t; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t)); return t; };
  for (long start = now(); now() - start < ns;) {}
}
__global__ void touch(char* bytes) { bytes[(blockIdx.x * size_t(blockDim.x) + threadIdx.x) * 4096]++; }
__global__ void shaped(float* out) {
  __shared__ float tile[256];
  tile[threadIdx.x] = threadIdx.y;
  __syncthreads();
  if (out) *out = tile[255 - threadIdx.x];
}
__global__ void until_seven(cudaGraphConditionalHandle handle, int* turns) {
  cudaGraphSetConditional(handle, ++*turns % 7 != 0);
}

static cudaStream_t new_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}
static void finished_ticks(int count) {
  for (int i = 0; i < count; i++) tick<<<1, 1>>>();
  CHECK(cudaDeviceSynchronize());
}
static cudaGraph_t capture(cudaStream_t stream, void (*kernel)(), int nodes) {
  cudaGraph_t graph;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int i = 0; i < nodes; i++) kernel<<<1, 1, 0, stream>>>();
  usleep(300000);  // Long enough for a periodic flush to fall inside the capture.
  CHECK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

static void graphs() {
  cudaStream_t stream = new_stream();
  cudaGraph_t graph = capture(stream, tick, 10), clone;
  cudaGraphExec_t first, second;
  CHECK(cudaGraphClone(&clone, graph));
  CHECK(cudaGraphInstantiate(&first, graph));
  CHECK(cudaGraphInstantiate(&second, clone));
  for (int i = 0; i < 3; i++) CHECK(cudaGraphLaunch(first, stream));
  for (int i = 0; i < 2; i++) CHECK(cudaGraphLaunch(second, stream));
  cudaGraphExecUpdateResultInfo result;
  CHECK(cudaGraphExecUpdate(first, capture(stream, tock, 10), &result));
  for (int i = 0; i < 4; i++) CHECK(cudaGraphLaunch(first, stream));
  CHECK(cudaStreamSynchronize(stream));
}

static void ranged_graphs() {
  cudaStream_t stream = new_stream();
  cudaGraph_t graph, clone, parent;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (auto [name, kernel] : {std::pair{"first", tick}, {"second", tock}}) {
    nvtxRangePushA(name);
    kernel<<<1, 1, 0, stream>>>();
    nvtxRangePop();
  }
  CHECK(cudaStreamEndCapture(stream, &graph));
  nvtxRangePushA("build");
  cudaGraphNode_t child;
  CHECK(cudaGraphClone(&clone, graph) || cudaGraphCreate(&parent, 0));
  CHECK(cudaGraphAddChildGraphNode(&child, parent, nullptr, 0, graph));
  nvtxRangePop();
  for (auto [name, source] : {std::pair{"plain", graph}, {"clone", clone}, {"parent", parent}}) {
    cudaGraphExec_t exec;
    nvtxRangePushA("instantiate");
    CHECK(cudaGraphInstantiate(&exec, source));
    nvtxRangePop();
    nvtxRangePushA(name);
    for (int i = 0; i < 3; i++) CHECK(cudaGraphLaunch(exec, stream));
    nvtxRangePop();
  }
  CHECK(cudaStreamSynchronize(stream));
}

static void conditional() {
  int* turns;
  CHECK(cudaMalloc(&turns, sizeof *turns));
  CHECK(cudaMemset(turns, 0, sizeof *turns));
  cudaGraph_t graph;
  CHECK(cudaGraphCreate(&graph, 0));
  cudaGraphNodeParams loop = {cudaGraphNodeTypeConditional};
  CHECK(cudaGraphConditionalHandleCreate(&loop.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
  loop.conditional.type = cudaGraphCondTypeWhile;
  loop.conditional.size = 1;
  cudaGraphNode_t node;
#if CUDART_VERSION >= 13000
  CHECK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &loop));
#else
  CHECK(cudaGraphAddNode(&node, graph, nullptr, 0, &loop));
#endif
  cudaStream_t stream = new_stream();
  CHECK(cudaStreamBeginCaptureToGraph(stream, loop.conditional.phGraph_out[0], nullptr, nullptr, 0,
                                      cudaStreamCaptureModeGlobal));
  until_seven<<<1, 1, 0, stream>>>(loop.conditional.handle, turns);
  CHECK(cudaStreamEndCapture(stream, nullptr));
  cudaGraphExec_t exec;
  CHECK(cudaGraphInstantiate(&exec, graph));
  CHECK(cudaDeviceSynchronize());
  for (int i = 0; i < 3; i++) CHECK(cudaGraphLaunch(exec, stream));
  CHECK(cudaStreamSynchronize(stream));
}

static void transfers() {
  std::vector<char> pageable(64 * MiB);
  char *pinned, *a, *b;
  CHECK(cudaMallocHost(&pinned, 32 * MiB));
  CHECK(cudaMalloc(&a, 64 * MiB));
  CHECK(cudaMalloc(&b, 64 * MiB));
  for (int i = 0; i < 10; i++) CHECK(cudaMemcpy(a, pageable.data(), 64 * MiB, cudaMemcpyHostToDevice));
  CHECK(cudaMemcpyAsync(pinned, a, 32 * MiB, cudaMemcpyDeviceToHost));
  CHECK(cudaMemcpy(b, a, 16 * MiB, cudaMemcpyDeviceToDevice));
  CHECK(cudaMemset(b, 1, 8 * MiB));
  shaped<<<dim3(2, 3, 4), dim3(64, 2), 512>>>(nullptr);
  CHECK(cudaDeviceSynchronize());
}

static void memory() {
  char *a, *b;
  CHECK(cudaMalloc(&a, 512 * MiB));
  CHECK(cudaFree(a));
  CHECK(cudaMalloc(&a, 256 * MiB));
  CHECK(cudaMallocAsync(&b, 128 * MiB, 0));
  CUmemAllocationProp where = {};
  where.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  where.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CUmemGenericAllocationHandle handle;
  CUdeviceptr address;
  CHECK(cuMemCreate(&handle, 1024 * MiB, &where, 0));
  CHECK(cuMemAddressReserve(&address, 1024 * MiB, 0, 0, 0));
  CHECK(cuMemMap(address, 1024 * MiB, 0, handle, 0));
  finished_ticks(1);
  CHECK(cuMemUnmap(address, 1024 * MiB));
  CHECK(cuMemRelease(handle));
  CHECK(cudaFreeAsync(b, 0));
  CHECK(cudaFree(a));
  CHECK(cudaMalloc(&a, 512 * MiB));
  finished_ticks(1);
}

static void managed() {
  char* bytes;
  CHECK(cudaMallocManaged(&bytes, 16 * MiB));
  for (size_t i = 0; i < 16 * MiB; i += 4096) bytes[i] = 1;
  touch<<<16, 256>>>(bytes);
  CHECK(cudaDeviceSynchronize());
  for (size_t i = 0; i < 16 * MiB; i += 4096) CHECK(bytes[i] != 2);
  CHECK(cudaFree(bytes));
}

static void overlap() {
  cudaStream_t streams[] = {new_stream(), new_stream()};
  for (cudaStream_t stream : streams) spin<<<1, 1, 0, stream>>>(100000000);
  CHECK(cudaDeviceSynchronize());
}

static void threads() {
  std::vector<std::thread> all;
  for (int t = 0; t < 8; t++)
    all.emplace_back([] {
      for (int i = 0; i < 5000; i++) tick<<<1, 1, 0, cudaStreamPerThread>>>();
      CHECK(cudaStreamSynchronize(cudaStreamPerThread));
    });
  for (auto& thread : all) thread.join();
}

static void idle_forks() {
  finished_ticks(1);
  std::thread launcher(finished_ticks, 49999);
  for (int i = 0; i < 20; i++)
    if (pid_t child = fork()) waitpid(child, nullptr, 0);
    else _exit(0);
  launcher.join();
}

static void gap() {
  finished_ticks(1);
  char* pinned;
  CHECK(cudaMallocHost(&pinned, 512 * MiB));
  tock<<<1, 1>>>();
  CHECK(cudaDeviceSynchronize());
}

// The device is never idle, so CUPTI's newest buffer always holds an unfinished kernel.
static void killed_while_busy() {
  cudaEvent_t done[2];
  for (auto& event : done) CHECK(cudaEventCreate(&event));
  for (int i = 0; i < 300; i++) {
    spin<<<1, 1>>>(10000000);
    CHECK(cudaEventRecord(done[i % 2]));
    CHECK(cudaEventSynchronize(done[1 - i % 2]));
  }
  raise(SIGKILL);
}

// Through the driver, since the runtime itself crashes when it is torn down under a launch.
static void keep_launching() {
  finished_ticks(100);
  CUfunction function;
  CUcontext context;
  CHECK(cudaGetFuncBySymbol(&function, (void*)tock) || cuCtxGetCurrent(&context));
  std::thread([=] {
    cuCtxSetCurrent(context);
    while (!cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr)) {}
  }).detach();
  usleep(50000);
}

static void fault() {
  finished_ticks(100);
  touch<<<1, 1>>>(nullptr);
  exit(cudaDeviceSynchronize() == cudaErrorIllegalAddress ? 3 : 1);
}

int main(int, char** argv) {
  std::map<std::string, void (*)()> cases = {
      {"ranged_graphs", ranged_graphs}, {"graphs", graphs}, {"conditional", conditional}, {"transfers", transfers},
      {"memory", memory}, {"managed", managed}, {"overlap", overlap}, {"threads", threads},
      {"idle_forks", idle_forks}, {"gap", gap}, {"killed_while_busy", killed_while_busy},
      {"exit_mid_launch", keep_launching}, {"_exit_mid_launch", [] { keep_launching(); _exit(0); }}, {"fault", fault},
      {"nothing", [] { CHECK(cudaFree(nullptr)); }},
      {"_exit", [] { finished_ticks(100); _exit(0); }},
      {"exec", [] { finished_ticks(100); execl("/proc/self/exe", "cases", "_exit", nullptr); }},
      {"reset", [] { finished_ticks(100); CHECK(cudaDeviceReset()); finished_ticks(100); CHECK(cudaDeviceReset()); }},
      {"unfinished", [] { finished_ticks(100); spin<<<1, 1>>>(1500000000); }},
  };
  cases.at(argv[1])();
}
