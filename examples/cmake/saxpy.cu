// saxpy [RESULTS.json]: times a kernel, compares two block sizes, and reads each kind of timer.
#include <cstdio>
#include <kernscope.hpp>

__global__ void saxpy(float a, const float* x, float* y, size_t count) {
  size_t index = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
  if (index < count) y[index] += a * x[index];
}

int main(int argc, char** argv) try {
  const size_t count = 1 << 25;
  float *x, *y;
  cudaMalloc(&x, count * sizeof *x);
  cudaMalloc(&y, count * sizeof *y);
  cudaMemset(x, 0, count * sizeof *x);
  auto with_blocks_of = [=](int threads) {
    return [=] { saxpy<<<(count + threads - 1) / threads, threads>>>(2, x, y, count); };
  };

  cudaFunction_t function;
  uint32_t ptx = 0;
  cudaGetFuncBySymbol(&function, (const void*)saxpy);
  kernscope_ptx_version(0, function, &ptx);
  printf("%s, PTX %u\n", kernscope::device().name, ptx);

  kernscope::Subject subject = with_blocks_of(256);
  subject.set_up = [=] { cudaMemsetAsync(y, 0, count * sizeof *y); };
  subject.bytes = 3 * count * sizeof *x;
  subject.flops = 2 * count;
  const kernscope::Measurement measured = kernscope::bench(subject);
  printf("saxpy: %s\n", measured.text);
  if (argc > 1) kernscope::save(argv[1], {{"saxpy", measured}});

  const kernscope_ratio ratio = kernscope::compare(with_blocks_of(256), with_blocks_of(32)).ratio;
  printf("blocks of 32 take %.3f times as long (%.3f to %.3f)\n", ratio.value, ratio.low, ratio.high);

  const char* names[] = {"kernel-duration", "kernel-cycles", "host-duration"};
  for (kernscope_timing timing : {KERNSCOPE_KERNEL_DURATION, KERNSCOPE_HOST_DURATION, KERNSCOPE_KERNEL_CYCLES}) {
    kernscope::KernelTimer timer{kernscope::Options(timing)};
    timer.start();
    for (int i = 0; i < 10; i++) subject.body();
    timer.stop();
    printf("%s of 10 launches: %.1f us\n", names[timing], timer.read().time * 1e6);
  }
} catch (const std::exception& error) {
  fprintf(stderr, "%s\n", error.what());
  return 1;
}
