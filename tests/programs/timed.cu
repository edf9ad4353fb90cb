// Graphs with loops, and launches that the runtime turns down, through kernscope.hpp.
#include <cassert>
#include <cstdio>
#include <kernscope.hpp>

__global__ void turn(cudaGraphConditionalHandle handle, int* turns) {
  for (long start = clock64(); clock64() - start < 20000;) {}
  cudaGraphSetConditional(handle, ++*turns % 20 != 0);
}
__global__ void nothing() {}

int main() {
  int* turns;
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t loop;
  cudaGraphNode_t node;
  cudaGraphNodeParams parameters = {cudaGraphNodeTypeConditional};
  cudaMalloc(&turns, sizeof *turns), cudaMemset(turns, 0, sizeof *turns);
  cudaStreamCreate(&stream), cudaGraphCreate(&graph, 0);
  cudaGraphConditionalHandleCreate(&parameters.conditional.handle, graph, 1, cudaGraphCondAssignDefault);
  parameters.conditional.type = cudaGraphCondTypeWhile, parameters.conditional.size = 1;
#if CUDART_VERSION >= 13000
  cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &parameters);
#else
  cudaGraphAddNode(&node, graph, nullptr, 0, &parameters);
#endif
  cudaStreamBeginCaptureToGraph(stream, parameters.conditional.phGraph_out[0], nullptr, nullptr, 0, cudaStreamCaptureModeRelaxed);
  turn<<<1, 1, 0, stream>>>(parameters.conditional.handle, turns);
  cudaStreamEndCapture(stream, nullptr), cudaGraphInstantiate(&loop, graph);

  const kernscope::Measurement looped = kernscope::bench([&] { cudaGraphLaunch(loop, stream); });
  puts(looped.text);
  assert(looped.median > 20 * 20000.0 / kernscope::device().clock_hz);
  try {
    kernscope::bench([] { nothing<<<1, 1>>>(), nothing<<<1, 4096>>>(); });
  } catch (const kernscope::Error& error) {
    return puts(error.what()), 0;
  }
  return 1;
}
