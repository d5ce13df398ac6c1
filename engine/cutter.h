// Runs a call's jobs on a worker, and cuts them into more pieces when they run out of memory.

#ifndef ENGINE_CUTTER_H_
#define ENGINE_CUTTER_H_

#include "core/pieces/resources.h"
#include "engine/worker.h"

namespace bitraster {

class Engine;

// It remembers how many pieces were too few, so a fit keeps one for all its steps.
class Cutter {
 public:
  // The jobs may borrow the other devices of `lender`, and run with `ranks`, if those are not null.
  Cutter(const Call& call, Worker& worker, v1::CallOptions options, Engine* lender,
         Ranks* ranks = nullptr)
      : call_(call),
        worker_(worker),
        options_(std::move(options)),
        lender_(lender),
        ranks_(ranks) {}

  Worker& worker() const { return worker_; }

  // As Worker::RunJob, so `job` may run several times.
  absl::Status RunJob(Worker::HeldSize held_size, Worker::Job job, v1::Report& report);
  // Within such a job. `device` and `operators` must outlive the result.
  Resources ResourcesFor(Device& device, const Repeated<v1::Operator>& operators);

 private:
  const Call& call_;
  Worker& worker_;
  const v1::CallOptions options_;
  Engine* lender_;
  Ranks* const ranks_;
  int64_t failed_piece_count_ = 0;
  Usage usage_;
};

}  // namespace bitraster

#endif  // ENGINE_CUTTER_H_
