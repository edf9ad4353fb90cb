// Times some Kokkos work with Teuchos, and prints Teuchos's own two reports of it.
#include <Kokkos_Core.hpp>
#include <Teuchos_DefaultComm.hpp>
#include <Teuchos_GlobalMPISession.hpp>
#include <Teuchos_StackedTimer.hpp>
#include <Teuchos_TimeMonitor.hpp>
#include <chrono>
#include <iostream>
#include <thread>

using Teuchos::TimeMonitor;

static void pause_ms(int ms) { std::this_thread::sleep_for(std::chrono::milliseconds(ms)); }

int main(int argc, char** argv) {
  Teuchos::GlobalMPISession session(&argc, &argv, nullptr);
  Kokkos::ScopeGuard kokkos(argc, argv);
  auto comm = Teuchos::DefaultComm<int>::getComm();
  const int rank = comm->getRank();
  auto stacked = Teuchos::rcp(new Teuchos::StackedTimer("Total"));
  TimeMonitor::setStackedTimer(stacked);
  {
    TimeMonitor setup(*TimeMonitor::getNewTimer("Setup"));
    pause_ms(40);
  }
  for (int step = 0; step < 3; step++) {
    TimeMonitor solve(*TimeMonitor::getNewTimer("Solve"));
    pause_ms(10);
    TimeMonitor apply(*TimeMonitor::getNewTimer("Apply"));
    Kokkos::parallel_for("axpy", 1, [=](int) { pause_ms(20 * (rank + 1)); });
  }
  stacked->stop("Total");

  Teuchos::StackedTimer::OutputOptions options;
  options.output_fraction = options.output_minmax = true;
  options.print_warnings = false;
  stacked->report(std::cout, comm, options);
  if (rank == 0) std::cout << "\f";
  TimeMonitor::summarize(comm.ptr(), std::cout);
}
