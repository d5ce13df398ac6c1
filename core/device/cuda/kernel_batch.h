// Kernels that wait on the host, to be launched together. A launch costs the host longer than many
// kernels take to run, so a sequence that recurs becomes a CUDA graph, and is launched as one.

#ifndef CORE_DEVICE_CUDA_KERNEL_BATCH_H_
#define CORE_DEVICE_CUDA_KERNEL_BATCH_H_

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "core/base/lru_cache.h"
#include "core/device/device.h"

namespace bitraster {

class KernelBatch {
 public:
  size_t size() const { return kernels_.size(); }
  void Add(const KernelCall& call);

  // The kernels between the first two calls are independent of those between the last two.
  void StartUrgentBranch();
  void StartOtherBranch();
  void JoinBranches();

  // Does the host's slow part of Launch.
  cudaError_t Prepare();
  // Launches all, in order, and empties the batch.
  cudaError_t Launch(cudaStream_t stream);
  // Empties it without launching.
  void Clear();

 private:
  static constexpr size_t kMaxGraphs = 128;

  using Parents = absl::InlinedVector<int, 2>;

  struct Kernel {
    const void* function;
    KernelGrid grid;
    std::vector<std::byte> arguments;
    std::vector<size_t> offsets;
    Parents parents;
    bool is_urgent;

    bool operator==(const Kernel&) const = default;
    // The result points into this kernel, and into `addresses`.
    cudaKernelNodeParams Describe(std::vector<void*>& addresses);
  };

  struct Graph {
    int launch_count = 0;
    std::shared_ptr<CUgraph_st> source;
    std::shared_ptr<CUgraphExec_st> executable;
    std::vector<cudaGraphNode_t> nodes;
    std::vector<Kernel> kernels;  // What the nodes hold.
  };

  cudaError_t AddNode(Graph& graph, size_t index);
  cudaError_t Build(Graph& graph);
  cudaError_t Update(Graph& graph);

  std::vector<Kernel> kernels_;
  std::vector<void*> addresses_;
  Parents last_;   // What the next kernel must follow.
  Parents other_;  // The same for the other branch.
  bool in_urgent_branch_ = false;
  LruCache<std::vector<intptr_t>, Graph> graphs_{
      kMaxGraphs};  // By their functions and their edges.
  cudaGraphExec_t prepared_ = nullptr;
};

}  // namespace bitraster

#endif  // CORE_DEVICE_CUDA_KERNEL_BATCH_H_
