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

// Without a batch.
cudaError_t LaunchNow(const KernelCall& call, cudaStream_t stream);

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
  static constexpr size_t kMaxSequences = 128;

  using Parents = absl::InlinedVector<int, 2>;

  struct Kernel {
    const void* function;
    KernelGrid grid;
    std::vector<std::byte> arguments;
    absl::InlinedVector<size_t, 4> offsets;
    Parents parents;
    bool is_urgent;

    bool operator==(const Kernel&) const = default;
    // The result points into this kernel, and into `addresses`.
    cudaKernelNodeParams Describe(std::vector<void*>& addresses);
  };

  struct Graph {
    std::shared_ptr<CUgraph_st> source;
    std::shared_ptr<CUgraphExec_st> executable;
    std::vector<cudaGraphNode_t> nodes;
    std::vector<Kernel> kernels;  // What the nodes hold.
  };

  // Those with the same functions and edges. Updating a kernel costs nearly as much as launching
  // it, so a sequence that a step runs on several sets of tensors has a graph for each.
  struct Variants {
    static constexpr size_t kMaxCount = 4;

    int misses = 0;             // Launches in which no graph had even half of the kernels right.
    std::vector<Graph> graphs;  // The most recently used comes last.
  };

  size_t CountChanges(const Graph& graph) const;
  cudaError_t AddNode(Graph& graph, size_t index);
  cudaError_t Build(Graph& graph);
  cudaError_t Update(Graph& graph);

  std::vector<Kernel> kernels_;
  std::vector<void*> addresses_;
  Parents last_;   // What the next kernel must follow.
  Parents other_;  // The same for the other branch.
  bool in_urgent_branch_ = false;
  LruCache<std::vector<intptr_t>, Variants> graphs_{kMaxSequences};
  cudaGraphExec_t prepared_ = nullptr;
};

}  // namespace bitraster

#endif  // CORE_DEVICE_CUDA_KERNEL_BATCH_H_
