// Calling the engine from Python: the interpreter's lock, its exceptions and its signals.

#ifndef EMBEDDED_INTERPRETER_H_
#define EMBEDDED_INTERPRETER_H_

#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace bitraster {

// Throws the client's exception for an error.
void Raise(const absl::Status& status);

// Runs `work` while other Python threads run too, and raises its error.
//
// If Ctrl-C stopped it, by way of CheckNotInterrupted, Python's handler runs. Should that raise
// nothing, `work` runs again.
void RunUnlocked(absl::FunctionRef<absl::Status()> work);

// The same for work that gives a StatusOr.
template <typename Work>
auto Unlocked(const Work& work) {
  decltype(work()) result;
  RunUnlocked([&] { return (result = work()).status(); });
  return *std::move(result);
}

// For the jobs of RunUnlocked: an error after Ctrl-C, or once the process is exiting. Only the main
// thread can see Ctrl-C.
absl::Status CheckNotInterrupted();

}  // namespace bitraster

#endif  // EMBEDDED_INTERPRETER_H_
