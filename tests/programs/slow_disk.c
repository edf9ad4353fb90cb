// Preloaded, it stalls writes to files for as long as the file $STALL_WHILE exists.
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t write(int descriptor, const void* bytes, size_t count) {
  while (descriptor > 2 && access(getenv("STALL_WHILE"), F_OK) == 0) usleep(10000);
  return syscall(SYS_write, descriptor, bytes, count);
}
