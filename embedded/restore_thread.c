// In C, so that no C++ frame is unwound. A catch block would do, except in the platform wheel: its
// C++ frames use the wheel's own unwinder, and glibc the system's.

#include "embedded/restore_thread.h"

#include <pthread.h>
#include <unistd.h>

static void SleepForever(void* unused) {
  (void)unused;
  for (;;) pause();
}

void BitrasterRestoreThread(PyThreadState* state) {
  pthread_cleanup_push(SleepForever, NULL);
  PyEval_RestoreThread(state);
  pthread_cleanup_pop(0);
}
