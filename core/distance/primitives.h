// Packed batches of points, edges or faces. For .cu files only.

#ifndef CORE_DISTANCE_PRIMITIVES_H_
#define CORE_DISTANCE_PRIMITIVES_H_

#include "core/distance/closest.h"
#include "core/distance/settings.h"
#include "core/parallel/packing.h"
#include "core/pipeline/context.h"
#include "core/pipeline/declaration.h"

namespace bitraster {

// For kernels.
struct PrimitiveList {
  int count;
  int corners;  // 1, 2 or 3.
  int elements;
  const Vec3* vertices;
  const int32_t* indices;  // Null for points.
  const int32_t* first;    // Null for one element.

  BR_HD int Vertex(int i, int corner) const {
    return indices == nullptr ? i : indices[i * corners + Min(corner, corners - 1)];
  }
  BR_HD Triangle At(int i) const {
    return {vertices[Vertex(i, 0)], vertices[Vertex(i, 1)], vertices[Vertex(i, 2)]};
  }

  // Where an element starts; the one after the last starts at `count`.
  BR_HD int Start(int element) const {
    return element == elements ? count : (first == nullptr ? 0 : first[element]);
  }
  BR_HD int ElementOf(int i) const {
    return FirstWhere(elements - 1, [&](int element) { return first[element + 1] > i; });
  }

  // Sends one of the primitive's corners its gradient.
  BR_HD void Send(const SumSink& sink, SumSlot slot, int i, int corner, Vec3 d) const {
    const int64_t at = 3 * int64_t{Vertex(i, corner)};
    if (slot.wanted()) sink.AddSeveral<3>(slot, {at, at + 1, at + 2}, {d.x, d.y, d.z});
  }
};

// An operator's handle on Primitives.
struct PrimitiveRefs {
  // Binds B, the count of elements.
  static PrimitiveRefs Declare(Declaration& plan, const std::string& field,
                               const Primitives& primitives);

  PrimitiveList Read(const Context& context) const;
  // The same, and it queues the check that the elements are in order.
  PrimitiveList ReadChecked(const Context& context) const;

  Ref vertices, indices, first;
  PrimitiveList sizes{};
  int guard = 0;
};

}  // namespace bitraster

#endif  // CORE_DISTANCE_PRIMITIVES_H_
