/* The time of a push and a pop, in ns. */
#include <kernscope.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int argc, char** argv) {
  const char* names[] = {"gather", "flux::compute_face", "update", "halo pack"};
  const long count = atol(argv[1]);
  kernscope_mark("loaded");
  const double start = now();
  for (long i = 0; i < count; i++) kernscope_range_push(names[i % 4]), kernscope_range_pop();
  printf("each %.2f\n", (now() - start) / count);
  return 0;
}
