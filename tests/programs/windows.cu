// windows NAME: programs for capture windows, which test_windows.py describes.
#include <cuda_profiler_api.h>
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <map>
#include <string>
#include <thread>
#include <vector>

#define CHECK(call) if (int status = (call)) fprintf(stderr, "line %d: error %d\n", __LINE__, status), exit(1);

__global__ void inside() {}
__global__ void outside() {}
__global__ void node(unsigned long long* count) { atomicAdd(count, 1); }
__global__ void slow() { for (long start = clock64(); clock64() - start < 2000000;) {} }
__global__ void until_seven(cudaGraphConditionalHandle handle, int* turns) { cudaGraphSetConditional(handle, ++*turns % 7 != 0); }

static cudaStream_t new_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}
template <class T> static T* zero() {
  T* value;
  CHECK(cudaMalloc(&value, sizeof(T)) || cudaMemset(value, 0, sizeof(T)) || cudaDeviceSynchronize());
  return value;
}
static cudaGraphExec_t chain(int nodes, unsigned long long* count) {
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  cudaStream_t stream = new_stream();
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  for (int i = 0; i < nodes; i++) node<<<1, 1, 0, stream>>>(count);
  CHECK(cudaStreamEndCapture(stream, &graph) || cudaGraphInstantiate(&exec, graph));
  return exec;
}
static cudaGraphExec_t loop() {
  cudaGraph_t graph;
  cudaGraphNode_t added;
  cudaGraphExec_t exec;
  cudaGraphNodeParams loop = {cudaGraphNodeTypeConditional};
  CHECK(cudaGraphCreate(&graph, 0) || cudaGraphConditionalHandleCreate(&loop.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
  loop.conditional.type = cudaGraphCondTypeWhile, loop.conditional.size = 1;
#if CUDART_VERSION >= 13000
  CHECK(cudaGraphAddNode(&added, graph, nullptr, nullptr, 0, &loop));
#else
  CHECK(cudaGraphAddNode(&added, graph, nullptr, 0, &loop));
#endif
  cudaStream_t stream = new_stream();
  int* turns = zero<int>();
  CHECK(cudaStreamBeginCaptureToGraph(stream, loop.conditional.phGraph_out[0], nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
  until_seven<<<1, 1, 0, stream>>>(loop.conditional.handle, turns);
  CHECK(cudaStreamEndCapture(stream, nullptr) || cudaGraphInstantiate(&exec, graph));
  return exec;
}

// Nothing waits at a window's edges, so work is in flight at both.
static void three_windows() {
  const cudaGraphExec_t graphs[] = {chain(20, zero<unsigned long long>()), loop()};
  for (int window = 0; window < 3; window++) {
    slow<<<1, 1>>>();
    for (auto graph : graphs) CHECK(cudaGraphLaunch(graph, 0));
    outside<<<1, 1>>>();
    CHECK(cudaProfilerStart());
    nvtxRangePushA("step");
    for (int i = 0; i < 10; i++) inside<<<1, 1>>>();
    for (auto graph : graphs) CHECK(cudaGraphLaunch(graph, 0));
    nvtxRangePop();
    CHECK(cudaProfilerStop());
    outside<<<1, 1>>>();
    usleep(100000);
  }
  CHECK(cudaDeviceSynchronize());
}

// Prints how many launches were surely in a window, how many may have been, and how many there were.
static void thousand_windows(bool uses_graph) {
  const auto now = [] { return std::chrono::steady_clock::now().time_since_epoch().count(); };
  std::atomic<bool> is_over{};
  std::atomic<int> ready{};
  std::atomic<long> edge{}, launches{}, surely{}, maybe{};
  auto* count = zero<unsigned long long>();
  std::vector<std::thread> threads;
  for (int i = 0; i < 8; i++)
    threads.emplace_back([&, graph = chain(20, count), stream = new_stream()] {
      // Under CUPTI 13.0, threads that launch without a pause starve one that is building its graph.
      for (ready++; ready < 8;) usleep(1000);
      while (!is_over) {
        for (int n = 0; n < 4; n++) {
          // In each four edges, the window is closed, opening, open and closing.
          const long before = edge;
          if (uses_graph) { CHECK(cudaGraphLaunch(graph, stream)); } else node<<<1, 1, 0, stream>>>(count);
          const long after = edge;
          launches++, surely += before == after && before % 4 == 2, maybe += before != after || before % 4 != 0;
        }
        CHECK(cudaStreamSynchronize(stream));
      }
    });
  while (ready < 8) usleep(1000);
  const long began = now();
  for (int window = 0; window < 1000; window++) {
    usleep(1000), edge++;
    CHECK(cudaProfilerStart());
    edge++, usleep(1000), edge++;
    CHECK(cudaProfilerStop());
    edge++;
  }
  is_over = true;
  for (auto& thread : threads) thread.join();
  unsigned long long nodes;
  CHECK(cudaMemcpy(&nodes, count, sizeof nodes, cudaMemcpyDeviceToHost) || nodes != (uses_graph ? 20ull : 1ull) * launches);
  printf("%ld %ld %ld %.1f\n", surely.load(), maybe.load(), launches.load(), (now() - began) / 1e9);
}

// For four seconds, with a wait now and then. Prints how many kernels it launched.
static void steady(bool uses_graph) {
  const cudaGraphExec_t graph = chain(200, zero<unsigned long long>());
  long kernels = 0;
  for (auto end = std::chrono::steady_clock::now() + std::chrono::seconds(4); std::chrono::steady_clock::now() < end; kernels += 200) {
    if (uses_graph) { CHECK(cudaGraphLaunch(graph, 0)); } else for (int i = 0; i < 200; i++) inside<<<1, 1>>>();
    if (kernels % 1000 == 0) CHECK(cudaStreamSynchronize(0));
  }
  CHECK(cudaDeviceSynchronize());
  printf("%ld\n", kernels);
}

int main(int, char** words) {
  std::map<std::string, void (*)()>{
      {"three", three_windows}, {"thousand_graph", [] { thousand_windows(true); }}, {"thousand_eager", [] { thousand_windows(false); }},
      {"eager", [] { steady(false); }}, {"graph", [] { steady(true); }},
  }.at(words[1])();
}
