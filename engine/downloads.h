// A call's results, from the device to the host.

#ifndef ENGINE_DOWNLOADS_H_
#define ENGINE_DOWNLOADS_H_

#include "core/pieces/job.h"
#include "engine/assembly.h"
#include "engine/inputs.h"

namespace bitraster {

// Holds the results' data, or for a unary call only the claim on the memory that they take.
class Downloads {
 public:
  enum class Form : uint8_t { kInMessage, kInChunks };

  // Collects the results of a job that is cut, for Deliver.
  class Sink final : public RowSink {
   public:
    Sink(Downloads& downloads, const Repeated<v1::OutputRequest>& outputs,
         const Repeated<v1::OutputRequest>& gradients)
        : downloads_(downloads), requests_{&outputs, &gradients} {}

    absl::Status Expect(const std::string& name, bool is_gradient,
                        const TensorType& whole) override {
      return downloads_.Expect(is_gradient, *requests_[is_gradient ? 1 : 0], name, whole);
    }
    void Take(Device& device, const std::string& name, bool is_gradient, int64_t first,
              const Tensor& rows) override {
      downloads_.Take(device, is_gradient, name, first, rows);
    }

   private:
    Downloads& downloads_;
    const Repeated<v1::OutputRequest>* requests_[2];
  };

  Downloads(const Call& call, Form form) : call_(call), form_(form), claim_(call.host_account) {}

  // Calls `run`, whose job delivers results. A job must not wait for the host's memory while it
  // holds the device, so if there is no room this waits outside it, and calls `run` again.
  absl::Status Collect(absl::FunctionRef<absl::Status()> run);
  // Forgets the results so far. A job calls it first, since it may be run more than once.
  void Restart();

  // Narrows, fingerprints and downloads the requested tensors, leaving out any that neither
  // `tensors` nor a Sink has. Returns the fingerprint of them all.
  absl::StatusOr<std::string> Deliver(Device& device, bool are_gradients,
                                      const Repeated<v1::OutputRequest>& requests,
                                      const TensorMap& tensors, Repeated<v1::Result>& results);

  // The data that follows the response in chunks, in order.
  const std::vector<HostBytes>& chunked() const { return chunked_; }
  HostClaim TakeClaim() { return std::move(claim_); }

 private:
  absl::Status MakeRoom(int64_t size);
  absl::Status Expect(bool is_gradient, const Repeated<v1::OutputRequest>& requests,
                      const std::string& name, const TensorType& whole);
  void Take(Device& device, bool is_gradient, const std::string& name, int64_t first,
            const Tensor& rows);
  // Does both for those of `tensors` that lie on the host.
  absl::Status AssembleFromHost(Device& device, bool are_gradients,
                                const Repeated<v1::OutputRequest>& requests,
                                const TensorMap& tensors);
  absl::StatusOr<uint64_t> DeliverAssembly(std::string_view what, const v1::OutputRequest& request,
                                           const Assembly& assembly, v1::Result& result);

  const Call& call_;
  const Form form_;
  HostClaim claim_;
  int64_t size_ = 0;          // Of the results so far.
  int64_t wanted_claim_ = 0;  // What they need, if that is more than `claim_`.
  std::vector<HostBytes> chunked_;
  // By whether it is a gradient and its name, and then by the dtype of the request.
  std::map<std::pair<bool, std::string>, std::map<v1::DataType, Assembly>> assemblies_;
};

// RESOURCE_EXHAUSTED if a response of `size` bytes is too large for a unary call.
absl::Status CheckUnarySize(int64_t size);

}  // namespace bitraster

#endif  // ENGINE_DOWNLOADS_H_
