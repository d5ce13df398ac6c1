#include "embedded/interpreter.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "absl/time/clock.h"
#include "embedded/activity.h"
#include "embedded/restore_thread.h"
#include "engine/errors.h"

namespace bitraster {
namespace {

// Taking the lock can mean waiting 5 ms for another thread.
constexpr absl::Duration kTimeBetweenSignalChecks = absl::Milliseconds(100);

// What this thread's RunUnlocked is doing.
struct UnlockedCall {
  PyThreadState* state;
  absl::Time next_signal_check;
  bool is_interrupted = false;
};

thread_local UnlockedCall* unlocked_call = nullptr;

// glibc 2.28 has no gettid.
bool IsMainThread() { return syscall(SYS_gettid) == getpid(); }

}  // namespace

void Raise(const absl::Status& status) {
  if (status.ok()) return;
  const nanobind::object error =
      nanobind::module_::import_("bitraster.errors")
          .attr("from_code")(static_cast<int>(status.code()), std::string(status.message()),
                             static_cast<int>(ReasonOf(status)));
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nanobind::python_error();
}

void RunUnlocked(absl::FunctionRef<absl::Status()> work) {
  while (true) {
    UnlockedCall call{PyEval_SaveThread(), absl::Now() + kTimeBetweenSignalChecks};
    absl::Status status;
    {
      const Activity activity;
      unlocked_call = &call;
      status = Attempt(work);
      unlocked_call = nullptr;
    }
    BitrasterRestoreThread(call.state);
    if (!call.is_interrupted) return Raise(status);
    // The handler could not run within the job, since it might call the engine itself.
    PyErr_SetInterruptEx(SIGINT);
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
    if (status.ok()) return;
  }
}

absl::Status CheckNotInterrupted() {
  UnlockedCall* call = unlocked_call;
  if (call == nullptr || !IsMainThread() || absl::Now() < call->next_signal_check)
    return Activity::CheckNotExiting();
  BitrasterRestoreThread(call->state);
  call->is_interrupted = PyOS_InterruptOccurred() != 0;
  call->state = PyEval_SaveThread();
  call->next_signal_check = absl::Now() + kTimeBetweenSignalChecks;
  return call->is_interrupted ? absl::CancelledError("interrupted") : absl::OkStatus();
}

}  // namespace bitraster
