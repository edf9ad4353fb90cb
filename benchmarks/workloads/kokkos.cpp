// The time of an empty Kokkos kernel, in ns.
#include <Kokkos_Core.hpp>
#include <chrono>
#include <cstdio>
#include <cstdlib>

int main(int argc, char** argv) {
  Kokkos::ScopeGuard kokkos;
  const long count = atol(argv[1]);
  const std::string labels[] = {"gather", "flux::compute_face", "update", "halo pack"};
  const auto start = std::chrono::steady_clock::now();
  for (long i = 0; i < count; i++) Kokkos::parallel_for(labels[i % 4], 1, [](int) { asm volatile(""); });
  const std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - start;
  printf("each %.2f\n", took.count() / count);
}
