// The ranks of a distributed fit, as the engine sees them. The engine never calls Python: it posts
// a request, which the thread that waits for the fit's reply carries out with torch.distributed.

#ifndef EMBEDDED_PYTHON_RANKS_H_
#define EMBEDDED_PYTHON_RANKS_H_

#include "absl/synchronization/notification.h"
#include "engine/ranks.h"

namespace bitraster {

// To reduce `memory` with the other ranks, or else to fill it with `rows` of `tensor`.
struct RankRequest {
  Buffer<void> memory;
  int64_t count;               // Of elements, which for rows are bytes.
  std::optional<int> ordinal;  // Of the GPU that has the memory, if one does.
  std::optional<Reduction> reduction;
  std::string tensor;
  std::vector<int32_t> rows;

  absl::Status status;
  absl::Notification answered;
};

class PythonRanks final : public Ranks {
 public:
  using Ask = std::function<absl::Status(const std::shared_ptr<RankRequest>&)>;

  // `lazy_tensors` are the names of those that Python loads on demand.
  PythonRanks(int index, int count, std::vector<std::string> lazy_tensors)
      : index_(index), count_(count), lazy_tensors_(std::move(lazy_tensors)) {}

  // Before the fit starts. `ask` waits for the answer.
  void AskThrough(Ask ask) { ask_ = std::move(ask); }

  int index() const override { return index_; }
  int count() const override { return count_; }
  std::shared_ptr<const HostRows> LazyRows(const std::string& name,
                                           const TensorType& stored) override;
  void Abandon(const absl::Status& cause) override { status_.Update(cause); }

 private:
  void Exchange(Device& device, Reduction reduction, const Buffer<void>& memory,
                int64_t count) override;

  const int index_, count_;
  const std::vector<std::string> lazy_tensors_;
  Ask ask_;
  absl::Status status_;
};

}  // namespace bitraster

#endif  // EMBEDDED_PYTHON_RANKS_H_
