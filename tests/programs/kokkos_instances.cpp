// Two CUDA instances that each spin for 20 ms at the same time, five times, and then a reduction.
#include <Kokkos_Core.hpp>
#include <cstdio>

static void spin(const char* label, const Kokkos::Cuda& instance) {
  Kokkos::parallel_for(label, Kokkos::RangePolicy<Kokkos::Cuda>(instance, 0, 1), [] __device__(int) {
    auto now = [] { long t; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t)); return t; };
    for (long start = now(); now() - start < 20000000;) {}
  });
}

int main(int count, char** arguments) {
  Kokkos::ScopeGuard guard(count, arguments);
  auto instances = Kokkos::Experimental::partition_space(Kokkos::Cuda(), 1, 1);
  Kokkos::View<double*> values("values", 1 << 24);
  for (int step = 0; step < 5; step++) {
    Kokkos::Profiling::pushRegion("step");
    spin("left", instances[0]);
    spin("right", instances[1]);
    Kokkos::fence("both");
    Kokkos::Profiling::popRegion();
  }
  Kokkos::deep_copy(values, 2.0);
  double sum = 0;
  Kokkos::parallel_reduce("sum", values.size(), KOKKOS_LAMBDA(int i, double& part) { part += values(i); }, sum);
  Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), values);
  printf("%.0f\n", sum);
}
