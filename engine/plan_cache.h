// The most recently used plans, for remote calls, in-process calls and fits alike. For a short
// call, making a plan takes as long as running it.

#ifndef ENGINE_PLAN_CACHE_H_
#define ENGINE_PLAN_CACHE_H_

#include <memory>
#include <string>

#include "bitraster/v1/graph.pb.h"
#include "core/base/lru_cache.h"
#include "core/pipeline/plan.h"
#include "engine/inputs.h"

namespace bitraster {

// For the jobs of one device, so for one thread at a time.
class PlanCache {
 public:
  // As Plan::Create.
  absl::StatusOr<std::shared_ptr<const Plan>> Get(Device& device, const TensorMap& inputs,
                                                  const Repeated<v1::Operator>& operators,
                                                  Cut cut = {});

 private:
  static constexpr size_t kCapacity = 64;

  LruCache<std::string, std::shared_ptr<const Plan>> plans_{kCapacity};
};

}  // namespace bitraster

#endif  // ENGINE_PLAN_CACHE_H_
