// What count.ptx does. Its line information points here.

__global__ void clear(uint64_t* subtotals, uint64_t subtotal_count) {
  uint64_t index = blockIdx.x * uint64_t(blockDim.x) + threadIdx.x;
  if (index < subtotal_count) subtotals[index] = 0;
}

__global__ void count_above(const uint64_t* values, uint64_t length, uint64_t threshold,
                            uint64_t* subtotals, uint64_t subtotal_count) {
  uint64_t index = blockIdx.x * uint64_t(blockDim.x) + threadIdx.x;
  if (index >= length) return;
  if (values[index] > threshold)
    atomicAdd(&subtotals[index & (subtotal_count - 1)], 1);
}
