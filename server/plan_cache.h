// Plans that were made lately. For a short call, making one takes as long as running it.

#ifndef SERVER_PLAN_CACHE_H_
#define SERVER_PLAN_CACHE_H_

#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "bitraster/v1/graph.pb.h"
#include "core/pipeline/plan.h"
#include "server/inputs.h"

namespace bitraster {

// For the jobs of one device, so for one thread at a time.
class PlanCache {
 public:
  // As Plan::Create.
  absl::StatusOr<std::shared_ptr<const Plan>> Get(Device& device, const TensorMap& inputs,
                                                  const Repeated<v1::Operator>& operators);

 private:
  absl::flat_hash_map<std::string, std::shared_ptr<const Plan>> plans_;
};

}  // namespace bitraster

#endif  // SERVER_PLAN_CACHE_H_
