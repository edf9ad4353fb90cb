// causes [ROUNDS]: five kernels, each with one line at which it waits for a known reason.
#include <cstdio>
#include <cstdlib>

__device__ __forceinline__ unsigned follow(const unsigned* links, unsigned at) {
  return links[at];  // hot: latency
}
__device__ __forceinline__ unsigned two_steps(const unsigned* links, unsigned at) {
  at = follow(links, at);
  return follow(links, at);
}
extern "C" __global__ void latency(unsigned* links, int steps) {
  unsigned at = (blockIdx.x * blockDim.x + threadIdx.x) * 4099u % (1u << 26);
  for (int i = 0; i < steps; i++) at = two_steps(links, at);
  if (at == ~0u) links[0] = at;
}

extern "C" __global__ void atomics(unsigned* counts, int steps) {
  for (int i = 0; i < steps; i++)
    atomicMax(counts + threadIdx.x % 2, i + threadIdx.x);  // hot: atomics
}

__device__ __noinline__ void dawdle(long cycles) {
  for (long start = clock64(); clock64() - start < cycles;) {}
}
extern "C" __global__ void barrier(unsigned*, int steps) {
  for (int i = 0; i < steps; i++) {
    if (threadIdx.x < 32) dawdle(2000);
    __syncthreads();  // hot: barrier
  }
}

extern "C" __global__ void conflicts(unsigned* out, int steps) {
  __shared__ volatile unsigned table[32 * 32];
  for (int i = 0; i < 20 * steps; i++)
    table[threadIdx.x % 32 * 32] = i;  // hot: conflicts
  if (table[0] == ~0u) *out = 1;
}

extern "C" __global__ void chain(unsigned* out, int steps) {
  float x = threadIdx.x;
  for (int i = 0; i < 500 * steps; i++)
    x = x * x + 0.25f;  // hot: chain
  if (x == 12345.f) *out = 1;
}

__global__ void scramble(unsigned* links) {
  unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
  links[at] = (at * 1664525u + 1013904223u) % (1u << 26);
}

int main(int count, char** arguments) {
  unsigned *links, *out;
  cudaMalloc(&links, 4 << 26), cudaMalloc(&out, 8);
  scramble<<<(1 << 26) / 256, 256>>>(links);
  for (int round = 0; round < (count > 1 ? atoi(arguments[1]) : 50); round++) {
    latency<<<256, 128>>>(links, 200);
    atomics<<<256, 256>>>(out, 200);
    barrier<<<256, 256>>>(out, 200);
    conflicts<<<256, 256>>>(out, 200);
    chain<<<256, 32>>>(out, 200);
  }
  return cudaDeviceSynchronize() != cudaSuccess;
}
