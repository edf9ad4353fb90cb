kernel void clear(global ulong* subtotals) { subtotals[get_global_id(0)] = 0; }

// Each item takes a run of values of its own, since 64-bit atomics are optional in OpenCL.
kernel void count_above(global const ulong* values, ulong length, ulong threshold,
                        global ulong* subtotals) {
  ulong share = (length + get_global_size(0) - 1) / get_global_size(0);
  ulong first = get_global_id(0) * share, count = 0;
  for (ulong at = first; at < min(first + share, length); at++) count += values[at] > threshold;
  subtotals[get_global_id(0)] += count;
}
