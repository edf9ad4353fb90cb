// What the stand-in GPU does, kept in the file STANDIN_ACTIVITY so that any process can sample it.
#pragma once
#include <fcntl.h>
#include <time.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>

struct Activity {
  uint64_t device, start, end;
  // Resident, issuing, tensor and warps as shares, then bytes read and written in a nanosecond.
  double rates[6];

  void publish() const {
    if (!getenv("STANDIN_ACTIVITY")) return;
    int file = open(getenv("STANDIN_ACTIVITY"), O_WRONLY | O_APPEND | O_CREAT, 0600);
    if (write(file, this, sizeof *this) != sizeof *this) abort();
    close(file);
  }
};

inline uint64_t now(clockid_t clock = CLOCK_MONOTONIC) {
  timespec time;
  return clock_gettime(clock, &time), time.tv_sec * 1000000000ull + time.tv_nsec;
}

inline long setting(const char* name, long otherwise) { return getenv(name) ? atol(getenv(name)) : otherwise; }
