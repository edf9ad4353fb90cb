// Preloaded, it fails writes to files with $FAIL_WITH for as long as the file $FAIL_WHILE exists.
// As on a real disk, the write that fills it stores a part first.
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t write(int descriptor, const void* bytes, size_t count) {
  static int is_full;
  struct stat file;
  if (fstat(descriptor, &file) || !S_ISREG(file.st_mode) || access(getenv("FAIL_WHILE"), F_OK))
    return syscall(SYS_write, descriptor, bytes, count);
  if (!is_full++) return syscall(SYS_write, descriptor, bytes, (count + 1) / 2);
  errno = atoi(getenv("FAIL_WITH"));
  return -1;
}
