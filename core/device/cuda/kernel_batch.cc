#include "core/device/cuda/kernel_batch.h"

#include <algorithm>
#include <utility>

namespace bitraster {
namespace {

constexpr size_t kMinKernels = 3;
// Building a graph costs as much as launching its kernels several times.
constexpr int kLaunchesBeforeBuilding = 3;

}  // namespace

cudaError_t LaunchNow(const KernelCall& call, cudaStream_t stream) {
  absl::InlinedVector<void*, 4> addresses;
  for (const std::span<const std::byte> argument : call.arguments)
    addresses.push_back(const_cast<std::byte*>(argument.data()));
  const KernelGrid& grid = call.grid;
  return cudaLaunchKernel(call.function, {grid.x, grid.y, grid.z}, grid.block_size,
                          addresses.data(), grid.shared_size, stream);
}

cudaKernelNodeParams KernelBatch::Kernel::Describe(std::vector<void*>& addresses) {
  addresses.clear();
  for (const size_t offset : offsets) addresses.push_back(&arguments[offset]);
  return {.func = const_cast<void*>(function),
          .gridDim = {grid.x, grid.y, grid.z},
          .blockDim = {static_cast<unsigned>(grid.block_size)},
          .sharedMemBytes = static_cast<unsigned>(grid.shared_size),
          .kernelParams = addresses.data()};
}

void KernelBatch::Add(const KernelCall& call) {
  Kernel& kernel = kernels_.emplace_back(Kernel{.function = call.function,
                                                .grid = call.grid,
                                                .parents = last_,
                                                .is_urgent = in_urgent_branch_});
  last_ = {static_cast<int>(kernels_.size()) - 1};
  size_t size = 0;
  for (const std::span<const std::byte> argument : call.arguments) size += argument.size();
  kernel.arguments.reserve(size);
  kernel.offsets.reserve(call.arguments.size());
  for (const std::span<const std::byte> argument : call.arguments) {
    kernel.offsets.push_back(kernel.arguments.size());
    kernel.arguments.insert(kernel.arguments.end(), argument.begin(), argument.end());
  }
}

void KernelBatch::StartUrgentBranch() {
  other_ = last_;
  in_urgent_branch_ = true;
}

void KernelBatch::StartOtherBranch() {
  last_.swap(other_);
  in_urgent_branch_ = false;
}

void KernelBatch::JoinBranches() {
  in_urgent_branch_ = false;
  for (const int kernel : other_) {
    if (std::ranges::count(last_, kernel) == 0) last_.push_back(kernel);
  }
}

cudaError_t KernelBatch::Prepare() {
  if (kernels_.size() < kMinKernels) return cudaSuccess;
  std::vector<intptr_t> key;
  key.reserve(2 * kernels_.size());
  for (const Kernel& kernel : kernels_) {
    key.push_back(reinterpret_cast<intptr_t>(kernel.function));
    key.insert(key.end(), kernel.parents.begin(), kernel.parents.end());
  }
  auto& [misses, graphs] = graphs_[key];
  auto nearest = graphs.end();
  size_t changes = SIZE_MAX;
  for (auto graph = graphs.begin(); graph != graphs.end() && changes > 0; ++graph) {
    if (const size_t own = CountChanges(*graph); own < changes) {
      nearest = graph;
      changes = own;
    }
  }
  if (changes > kernels_.size() / 2 && graphs.size() < Variants::kMaxCount &&
      ++misses == kLaunchesBeforeBuilding) {
    misses = 0;
    nearest = graphs.emplace(graphs.end());
  }
  if (nearest == graphs.end()) return cudaSuccess;
  std::rotate(nearest, nearest + 1, graphs.end());
  Graph& graph = graphs.back();
  const cudaError_t error = graph.executable == nullptr ? Build(graph) : Update(graph);
  if (error == cudaSuccess) {
    prepared_ = graph.executable.get();
  } else {
    graphs.pop_back();
  }
  if (error != cudaErrorMemoryAllocation) return error;
  cudaGetLastError();  // The kernels can still be launched one by one.
  return cudaSuccess;
}

size_t KernelBatch::CountChanges(const Graph& graph) const {
  size_t count = 0;
  for (size_t i = 0; i < kernels_.size(); ++i) count += kernels_[i] == graph.kernels[i] ? 0 : 1;
  return count;
}

cudaError_t KernelBatch::Launch(cudaStream_t stream) {
  cudaError_t error = cudaSuccess;
  if (prepared_ != nullptr) error = cudaGraphLaunch(prepared_, stream);
  for (size_t i = 0; i < kernels_.size() && prepared_ == nullptr && error == cudaSuccess; ++i) {
    const cudaKernelNodeParams call = kernels_[i].Describe(addresses_);
    error = cudaLaunchKernel(call.func, call.gridDim, call.blockDim, call.kernelParams,
                             call.sharedMemBytes, stream);
  }
  Clear();
  return error;
}

void KernelBatch::Clear() {
  prepared_ = nullptr;
  kernels_.clear();
  last_.clear();
  other_.clear();
}

cudaError_t KernelBatch::AddNode(Graph& graph, size_t index) {
  Kernel& kernel = kernels_[index];
  std::vector<cudaGraphNode_t> parents;
  for (const int parent : kernel.parents) parents.push_back(graph.nodes[parent]);
  const cudaKernelNodeParams call = kernel.Describe(addresses_);
  const cudaError_t error = cudaGraphAddKernelNode(&graph.nodes[index], graph.source.get(),
                                                   parents.data(), parents.size(), &call);
  if (error != cudaSuccess || !kernel.is_urgent) return error;
  // Otherwise it would wait for every block of the other branch's kernel to start.
  cudaKernelNodeAttrValue urgent{};
  urgent.priority = -1;
  return cudaGraphKernelNodeSetAttribute(graph.nodes[index], cudaKernelNodeAttributePriority,
                                         &urgent);
}

cudaError_t KernelBatch::Build(Graph& graph) {
  cudaGraph_t source = nullptr;
  if (const cudaError_t error = cudaGraphCreate(&source, 0)) return error;
  graph.source.reset(source, cudaGraphDestroy);
  graph.nodes.resize(kernels_.size());
  for (size_t i = 0; i < kernels_.size(); ++i) {
    if (const cudaError_t error = AddNode(graph, i)) return error;
  }
  cudaGraphExec_t executable = nullptr;
  if (const cudaError_t error =
          cudaGraphInstantiate(&executable, source, cudaGraphInstantiateFlagUseNodePriority))
    return error;
  graph.executable.reset(executable, cudaGraphExecDestroy);
  graph.kernels = kernels_;
  return cudaSuccess;
}

cudaError_t KernelBatch::Update(Graph& graph) {
  for (size_t i = 0; i < kernels_.size(); ++i) {
    if (kernels_[i] == graph.kernels[i]) continue;
    graph.kernels[i] = kernels_[i];
    const cudaKernelNodeParams call = graph.kernels[i].Describe(addresses_);
    if (const cudaError_t error =
            cudaGraphExecKernelNodeSetParams(graph.executable.get(), graph.nodes[i], &call))
      return error;
  }
  return cudaSuccess;
}

}  // namespace bitraster
