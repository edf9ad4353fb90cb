// Uses Kokkos in the way that its first argument names.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <Kokkos_Core.hpp>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

using namespace Kokkos::Profiling;
using Vector = Kokkos::View<double*>;

static void kernels() {
  double sum = 0;
  Kokkos::parallel_for("fill", 4, [](int) { usleep(1000); });
  Kokkos::parallel_reduce("sum", 4, [](int i, double& part) { part += i; }, sum);
  Kokkos::parallel_scan("prefix", 4, [](int, double& part, bool) { part += 1; });
  printf("sum %g\n", sum);
}

static void everything() {
  Vector big("big", 1000), other("other", 1000), tiny("tiny", 8), twin("twin", 8);
  { Vector brief("brief", 100000); }
  Vector late("late", 5000);
  pushRegion("step");
  kernels();
  kernels();
  markEvent("converged");
  popRegion();
  uint32_t section;
  createProfileSection("copies", &section);
  startSection(section);
  Kokkos::deep_copy(other, big);
  Kokkos::deep_copy(twin, tiny);
  Kokkos::deep_copy(big, 1.0);
  stopSection(section);
  destroyProfileSection(section);
}

static void threads() {
  for (int wave = 0; wave < 3; wave++) {
    std::vector<std::thread> all;
    for (int i = 0; i < 16; i++)
      all.emplace_back([] {
        for (int j = 0; j < 20000; j++) pushRegion("outer"), pushRegion("inner"), popRegion(), popRegion();
      });
    for (auto& thread : all) thread.join();
    usleep(250000);
  }
}

int main(int argc, char** argv) {
  const std::string name = argv[1];
  if (name == "finalised_last") std::atexit([] { pushRegion("farewell"), popRegion(), Kokkos::finalize(); });
  Kokkos::initialize(argc, argv);
  if (name == "everything") everything();
  if (name == "threads") threads();
  if (name == "unbalanced") pushRegion("closed"), popRegion(), popRegion(), pushRegion("forgotten"), kernels();
  if (name == "forks") {
    pushRegion("parent");
    if (fork() == 0) pushRegion("child"), popRegion(), popRegion(), _exit(0);
    wait(nullptr);
    popRegion();
  }
  if (name == "switches") {
    auto set = (int (*)(const char*, int))dlsym(dlopen(argv[2], RTLD_NOW), "kernscope_switch_kokkos");
    pushRegion("seen"), set("no-regions", 1), pushRegion("unseen"), set("no-regions", 0);
    kernels(), popRegion();
    set("no-kernels", 1), kernels(), markEvent("still seen"), popRegion();
    if (set("no-such", 1) != -1) return 1;
  }
  if (name != "finalised_last") Kokkos::finalize();
}
