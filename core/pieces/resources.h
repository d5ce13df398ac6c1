// What a job may use, and what it did use.

#ifndef CORE_PIECES_RESOURCES_H_
#define CORE_PIECES_RESOURCES_H_

#include "core/pieces/peers.h"
#include "core/pipeline/plan.h"

namespace bitraster {

// Plans a job's operators for inputs of these types, as Plan::Create does.
using Planner = std::function<absl::StatusOr<std::shared_ptr<const Plan>>(const TensorMap&, Cut)>;

// Other devices of the same kind, lent to one job.
class Helpers {
 public:
  virtual ~Helpers() = default;

  virtual int count() const = 0;
  // Runs `work` within a job of one of them, which needs about `size` bytes. Each is called from a
  // thread of its own.
  virtual absl::Status Run(int helper, int64_t size,
                           absl::FunctionRef<absl::Status(Device&)> work) = 0;
};

struct Usage {
  int64_t piece_count = 1;
  int device_count = 1;
  int64_t exchanged_size = 0;  // As in Peers.
  // If not empty, why the job does not fit however it is cut.
  std::string obstacle;
};

// None of these changes a bit of a result.
struct Resources {
  Planner planner;
  int64_t max_piece_views = 0;  // 0: as many as fit.
  // The number of pieces with which the job has run out of memory, or 0. Some lists are counted
  // only as it runs, so no estimate foresees every lack of memory.
  int64_t failed_piece_count = 0;
  uint64_t order_seed = 0;  // If not 0, the pieces run in a shuffled order.

  // The most devices that the job may use, and whether it should even if it is small.
  int max_devices = 1;
  bool insists_on_devices = false;
  // Gives up to that many helpers, or null if there are none to spare.
  std::function<std::unique_ptr<Helpers>(int count)> recruit;
  Peers* ranks = nullptr;  // The processes of a distributed fit.

  Usage* usage = nullptr;  // If set, it is filled in before the job runs, and again after.
};

}  // namespace bitraster

#endif  // CORE_PIECES_RESOURCES_H_
