#include "core/numerics/elementary.h"
#include "core/optimize/smoother.h"
#include "core/parallel/blocks.h"
#include "core/parallel/sum.h"

namespace bitraster {
namespace {

// With more elements, an iteration fills the GPU, and the rings' repeated work no longer pays.
constexpr int kMaxVerticesInPatches = 1 << 17;
constexpr int kMinRings = 3;

// In terms of the iterates alone: next = x + inertia (x - previous) + rate (b - M x).
struct ChebyshevStep {
  float inertia;
  float rate;

  BR_HD float Next(float b, float x, float previous, float smoothing, float laplacian) const {
    return x + Fma(inertia, x - previous, rate * (b - Fma(smoothing, laplacian, x)));
  }
};

class ChebyshevSteps {
 public:
  explicit ChebyshevSteps(float half_width)
      : half_width_(half_width),
        centre_(1 + half_width),
        rho_(half_width / centre_),
        next_{0, 1 / centre_} {}

  int count() const {
    return ToInt(Ceil(0.5f * Sqrt(centre_ + half_width_) * Log(2 / Smoother::kTolerance)));
  }

  ChebyshevStep Take() {
    const float last_rho = std::exchange(rho_, 1 / (2 * centre_ / half_width_ - rho_));
    return std::exchange(next_, {rho_ * last_rho, 2 * rho_ / half_width_});
  }

 private:
  float half_width_, centre_, rho_;
  ChebyshevStep next_;
};

struct Iterate {
  Neighbours neighbours;
  int vertex_count;
  int channels;
  float smoothing;
  ChebyshevStep step;
  const float* b;
  const float* x;
  float* previous_then_next;

  BR_HD void operator()(int64_t element) const {
    const auto i = static_cast<int>(element);
    const int vertex = i / channels % vertex_count;
    previous_then_next[i] =
        step.Next(b[i], x[i], previous_then_next[i], smoothing,
                  neighbours.Laplacian(x + i - vertex * channels, channels, vertex));
  }
};

// A block takes one channel of one patch through `count` iterations. Each leaves one ring fewer.
struct IterateInPatch {
  using Links = VertexPatches::Links;
  static constexpr int kSlotsPerThread = VertexPatches::kMaxSlots / kBlockThreads;

  struct alignas(8) Iterates {
    float x, previous;
  };

  struct Round {
    ChebyshevStep step;
    int end;  // Of the slots that it updates.
  };

  struct Shared {
    float x[2][VertexPatches::kMaxSlots];
    Round rounds[VertexPatches::kMaxRings];
  };

  struct Vertex {
    int element;
    float b;
    Iterates iterates;
    Links links;
    int more_links, end_of_links;
  };

  int patch_count, ring_count, stride;
  const int32_t* ring_ends;
  const VertexPatches::Slot* slots;
  const Links* links;
  int vertex_count;
  int channels;
  float smoothing;
  const float* b;
  const Iterates* before = nullptr;  // Null for zeros.
  Iterates* after = nullptr;
  float* result = nullptr;  // If not null, it is written in place of `after`.
  int count = 0;
  ChebyshevStep steps[VertexPatches::kMaxRings] = {};

  BR_HD Vertex Load(int index, int first_element) const {
    const int element = first_element + slots[index].vertex * channels;
    return {element,
            b[element],
            before == nullptr ? Iterates{} : before[element],
            links[index],
            slots[index].more_links,
            slots[index + 1].more_links};
  }

  // As Neighbours::Laplacian. The padding adds zeros to a total that is never -0.
  BR_HD float Laplacian(const float* x, const Vertex& vertex) const {
    float total = 0;
    const auto add = [&](const Links& some) {
      BR_UNROLL
      for (const uint16_t other : some.slots) total += vertex.iterates.x - x[other];
    };
    add(vertex.links);
    BR_NO_UNROLL
    for (int i = vertex.more_links; i < vertex.end_of_links; ++i) add(Links(links[i]));
    return total;
  }

  BR_HD void operator()(int block) const {
    const int channel = block % channels, patch = block / channels % patch_count;
    const int first_element = block / channels / patch_count * vertex_count * channels + channel;
    const int32_t* ends = ring_ends + patch * (ring_count + 1);
    Shared& shared = *SharedMemory<Shared>();
    PerThread<Vertex> vertices[kSlotsPerThread];
    const auto for_each_slot = [&](int end, const auto& body) {
      ForEachThread([&](int thread) {
        BR_UNROLL
        for (int k = 0; k < kSlotsPerThread; ++k) {
          if (const int slot = k * kBlockThreads + thread; slot < end)
            body(slot, vertices[k][thread]);
        }
      });
    };
    for_each_slot(VertexPatches::kMaxSlots, [&](int slot, Vertex& vertex) {
      vertex = Load(patch * stride + Min(slot, stride - 1), first_element);
    });
    ForEachThread([&](int thread) {
      BR_UNROLL
      for (int i = 0; i < VertexPatches::kMaxRings; ++i) {
        if (thread == i) shared.rounds[i].step = steps[i];
      }
      if (thread < count) shared.rounds[thread].end = ends[count - 1 - thread];
    });
    for_each_slot(VertexPatches::kMaxSlots,
                  [&](int slot, Vertex& vertex) { shared.x[0][slot] = vertex.iterates.x; });
    for (int i = 0; i < count; ++i) {
      SyncBlock();
      const Round round = shared.rounds[i];
      for_each_slot(round.end, [&](int slot, Vertex& vertex) {
        const auto [x, previous] = vertex.iterates;
        vertex.iterates = {
            round.step.Next(vertex.b, x, previous, smoothing, Laplacian(shared.x[i % 2], vertex)),
            x};
        shared.x[1 - i % 2][slot] = vertex.iterates.x;
      });
    }
    for_each_slot(shared.rounds[count - 1].end, [&](int /*slot*/, const Vertex& vertex) {
      if (result == nullptr)
        after[vertex.element] = vertex.iterates;
      else
        result[vertex.element] = vertex.iterates.x;
    });
  }
};

}  // namespace

Smoother::Smoother(Device& device, const Tensor& faces, int vertex_count, float smoothing,
                   int patch_count)
    : faces_(faces),
      neighbours_(Neighbours::Of(device, faces, vertex_count)),
      vertex_count_(vertex_count),
      smoothing_(smoothing) {
  const std::vector<int32_t> offsets =
      device.DownloadVector(neighbours_.offsets, int64_t{vertex_count} + 1);
  int degree = 0;
  for (int vertex = 0; vertex < vertex_count; ++vertex)
    degree = Max(degree, offsets[vertex + 1] - offsets[vertex]);
  half_width_ = smoothing * ToFloat(degree);  // By Gershgorin's theorem.

  if (patch_count == 0 || half_width_ < kTolerance || vertex_count > kMaxVerticesInPatches) return;
  const VertexPatches patches = VertexPatches::Of(
      offsets, device.DownloadVector(neighbours_.vertices, offsets.back()), patch_count);
  const auto size = static_cast<int64_t>(std::span(patches.ring_ends).size_bytes() +
                                         std::span(patches.slots).size_bytes() +
                                         std::span(patches.links).size_bytes());
  // They only save time, so they must not be what a fit lacks memory for.
  constexpr int64_t kShareOfMemory = 256;
  if (patches.ring_count < kMinRings || !device.HasRoom(kShareOfMemory * size)) return;
  patches_ = {patches.count,
              patches.ring_count,
              patches.stride,
              size,
              device.AllocateCopy(patches.ring_ends),
              device.AllocateCopy(patches.slots),
              device.AllocateCopy(patches.links)};
}

Tensor Smoother::Solve(Device& device, const Tensor& b) const {
  if (half_width_ < kTolerance) return b;
  if (patches_.ring_count > 0) return SolveInPatches(device, b);
  Tensor x = FullTensor(device, b.shape(), 0);
  Tensor previous = FullTensor(device, b.shape(), 0);
  ChebyshevSteps steps(half_width_);
  for (int left = steps.count(); left > 0 && device.ok(); --left) {
    ParallelFor(device, "smooth", b.count(),
                Iterate{neighbours_, vertex_count_, static_cast<int>(b.shape().back()), smoothing_,
                        steps.Take(), b.data<float>(), x.data<float>(), previous.data<float>()});
    std::swap(x, previous);
  }
  return x;
}

Tensor Smoother::SolveInPatches(Device& device, const Tensor& b) const {
  using Iterates = IterateInPatch::Iterates;
  Tensor result(device, b.type());
  Buffer<Iterates> after = device.Allocate<Iterates>(b.count());
  Buffer<Iterates> spare = device.Allocate<Iterates>(b.count());
  IterateInPatch kernel{patches_.count,       patches_.ring_count,
                        patches_.stride,      patches_.ring_ends.get(),
                        patches_.slots.get(), patches_.links.get(),
                        vertex_count_,        static_cast<int>(b.shape().back()),
                        smoothing_,           b.data<float>()};
  ChebyshevSteps steps(half_width_);
  for (int left = steps.count(); left > 0 && device.ok(); left -= kernel.count) {
    kernel.count = Min(left, patches_.ring_count);
    for (int i = 0; i < kernel.count; ++i) kernel.steps[i] = steps.Take();
    kernel.after = after.get();
    if (kernel.count == left) kernel.result = result.data<float>();
    ParallelForBlocks(device, "smooth",
                      static_cast<int>(b.count() / vertex_count_) * patches_.count,
                      sizeof(IterateInPatch::Shared), kernel);
    kernel.before = after.get();
    std::swap(after, spare);
  }
  return result;
}

}  // namespace bitraster
