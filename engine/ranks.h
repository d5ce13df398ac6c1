// The other processes of a distributed fit. Only the engine inside a Python program has any.

#ifndef ENGINE_RANKS_H_
#define ENGINE_RANKS_H_

#include "core/device/tensor.h"
#include "core/pieces/peers.h"

namespace bitraster {

class Ranks : public Peers {
 public:
  // The rows of a tensor that the program loads on demand, or null if it is an ordinary one.
  virtual std::shared_ptr<const HostRows> LazyRows(const std::string& name,
                                                   const TensorType& stored) = 0;

  // After a job has failed halfway, this rank is out of step. Every later exchange fails with
  // `cause`.
  virtual void Abandon(const absl::Status& cause) = 0;
};

}  // namespace bitraster

#endif  // ENGINE_RANKS_H_
