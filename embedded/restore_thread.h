#ifndef EMBEDDED_RESTORE_THREAD_H_
#define EMBEDDED_RESTORE_THREAD_H_

#include <Python.h>

#ifdef __cplusplus
extern "C" {
#endif

// PyEval_RestoreThread, except that it sleeps forever where Python would end the thread.
//
// While Python is exiting, it ends a daemon thread that asks for the interpreter's lock, by
// unwinding the thread's stack. Our frames would then release Python's objects without the lock, or
// abort the process.
void BitrasterRestoreThread(PyThreadState* state);

#ifdef __cplusplus
}
#endif

#endif  // EMBEDDED_RESTORE_THREAD_H_
