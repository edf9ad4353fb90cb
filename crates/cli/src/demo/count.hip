#line 2 "/kernscope-demo/count.hip"
// It uses the compiler's built-ins alone, and so needs no header.
typedef unsigned long long Word;
#define KERNEL extern "C" __attribute__((global))
#define INDEX (Word(__builtin_amdgcn_workgroup_id_x()) * 256 + __builtin_amdgcn_workitem_id_x())

KERNEL void clear(Word* subtotals, Word subtotal_count) {
  if (INDEX < subtotal_count) subtotals[INDEX] = 0;
}

KERNEL void count_above(const Word* values, Word length, Word threshold, Word* subtotals,
                        Word subtotal_count) {
  Word index = INDEX;
  if (index >= length) return;
  if (values[index] > threshold)
    __atomic_fetch_add(&subtotals[index & (subtotal_count - 1)], 1, __ATOMIC_RELAXED);
}
