// Tangents for normal maps. Corners that agree in vertex, texture coordinates and handedness form a
// group, and share the sum of their faces' unit tangents.

#include "core/geometry/triangles.h"
#include "core/mesh/surface/attribute.h"
#include "core/numerics/hash.h"
#include "core/parallel/loops.h"
#include "core/pbr/settings.h"

namespace bitraster {
namespace {

struct TexturedFaces {
  PerView<Vec3> vertices;
  const Index3* faces;
  AttributeView uv;
  int face_count;

  // Corners are numbered through all views.
  BR_HD int FirstCorner(int view, int face) const { return 3 * (view * face_count + face); }

  // The sign of the face's area in the texture.
  BR_HD int Handedness(int view, int face) const {
    const Vec3 u = uv.At(view, face)[0], v = uv.At(view, face)[1];
    const float area = Cross(Vec2{u.y - u.x, v.y - v.x}, Vec2{u.z - u.x, v.z - v.x});
    return area > 0 ? 1 : (area < 0 ? -1 : 0);
  }

  // The tangent is a multiple of the sum over the corners of Edge(k) v[k].
  BR_HD Vec3 Edge(int view, int face, int k) const {
    return vertices[view][faces[face][NextCorner(NextCorner(k))]] -
           vertices[view][faces[face][NextCorner(k)]];
  }
  BR_HD Normalized Tangent(int view, int face) const {
    const Vec3 v = uv.At(view, face)[1];
    return Normalize(Fma(Edge(view, face, 1), v.y - v.x, Edge(view, face, 2) * (v.z - v.x)) *
                     ToFloat(Handedness(view, face)));
  }
};

// Names each corner's group by whichever of its corners reaches the hash table first. That only
// chooses the place of an order-free sum, so it changes no result.
struct GroupCorners : TexturedFaces {
  struct Key {
    uint64_t vertex_and_view, coordinates;
  };

  uint64_t* table;  // A corner plus 1, or 0.
  int64_t capacity;
  int32_t* groups;

  BR_HD Key KeyOf(int corner) const {
    const int k = corner % 3, face = corner / 3 % face_count, view = corner / 3 / face_count;
    const CornerRows rows = uv.At(view, face);
    return {static_cast<uint64_t>(3 * view + Handedness(view, face) + 1) << 32 |
                static_cast<uint32_t>(faces[face][k]),
            uint64_t{OrderedKey(rows[0][k])} << 32 | OrderedKey(rows[1][k])};
  }

  BR_HD void operator()(int64_t corner) const {
    const Key own = KeyOf(static_cast<int>(corner));
    for (uint64_t i = Chain(own.vertex_and_view, own.coordinates) % capacity;;
         i = (i + 1) % capacity) {
      const uint64_t held = AtomicSetIfZero(&table[i], corner + 1);
      const auto group = static_cast<int>(held == 0 ? corner : held - 1);
      const Key other = held == 0 ? own : KeyOf(group);
      if (other.vertex_and_view != own.vertex_and_view || other.coordinates != own.coordinates)
        continue;
      groups[corner] = group;
      return;
    }
  }
};

BR_HD void SendVector(const SumSink& sink, SumSlot slot, int64_t first, Vec3 term) {
  sink.AddSeveral<3>(slot, {first, first + 1, first + 2}, {term.x, term.y, term.z});
}

struct SendTangentGradients : TexturedFaces {
  const int32_t* groups;
  const Vec3* d_sums;
  SumSink sink;
  SumSlot vertex_slot, uv_slot;

  BR_HD void operator()(int view, int face) const {
    const int32_t* own = groups + FirstCorner(view, face);
    const Vec3 d = Tangent(view, face).Backward(d_sums[own[0]] + d_sums[own[1]] + d_sums[own[2]]) *
                   ToFloat(Handedness(view, face));
    const Vec3 v = uv.At(view, face)[1];
    for (int k = 0; k < 3; ++k) {
      if (vertex_slot.wanted()) {
        SendVector(sink, vertex_slot, 3 * (view * vertices.view_stride + faces[face][k]),
                   d * (v[NextCorner(k)] - v[NextCorner(NextCorner(k))]));
      }
      if (uv_slot.wanted()) {
        sink.Add(uv_slot, view * uv.values.view_stride + 2 * int64_t{uv.rows[face][k]} + 1,
                 Dot(d, Edge(view, face, k)));
      }
    }
  }
};

class Tangents : public Operator {
 public:
  struct Groups {
    Buffer<int32_t> of_corners;
    Tensor sums;
  };

  explicit Tangents(TangentsSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    vertices_ = plan.Floats(settings_.vertices);
    faces_ = plan.Indices(settings_.faces, 0, plan.size('V'));
    uv_ = AttributeRefs::Declare(plan, "uv", settings_.uv, settings_.faces);
    plan.Require(uv_.channels == 2, "uv.values", "must have 2 channels");
    views_ = plan.ViewCount();
    face_count_ = plan.size('F');
    output_ = plan.Output(settings_.tangents, {vertices_, uv_.values});
    plan.SumsGradientOf(vertices_);
    // The groups, their sums and those sums' gradients. The hash table is gone by then.
    plan.Scratch(corner_count() * (4 + 12 + 3 * Sum::kSizePerElement));
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const TexturedFaces mesh = Read(context);
    const Buffer<int32_t> memory = device.Allocate<int32_t>(corner_count());
    int32_t* groups = memory.get();
    {
      const Buffer<uint64_t> table = device.AllocateFilled<uint64_t>(2 * corner_count());
      ParallelFor(device, "tangent_groups", corner_count(),
                  GroupCorners{mesh, table.get(), 2 * corner_count(), groups});
    }
    Sum sum(device);
    const SumSlot slot = sum.Reserve(3 * corner_count());
    sum.Run([&](const SumSink& sink) { SendFaceTangents(device, mesh, groups, sink, slot); });
    const Groups saved{memory, sum.Result(slot, {corner_count(), 3})};
    const Vec3* sums = saved.sums.data<Vec3>();
    Vec4* output = context.Write<Vec4>(output_);
    ParallelForViews(device, "tangents", views_, face_count_, [=] BR_LAMBDA(int view, int face) {
      const float sign = mesh.Handedness(view, face) > 0 ? -1 : 1;
      for (int corner = mesh.FirstCorner(view, face), k = 0; k < 3; ++k, ++corner) {
        const Vec3 t = Normalize(sums[groups[corner]]).unit;
        output[corner] = {t.x, t.y, t.z, sign};
      }
    });
    context.Save(saved);
  }

  void Backward(Context& context) const override {
    Device& device = context.device();
    const auto& saved = context.Saved<Groups>();
    Sum by_group(device);
    const SumSlot slot = by_group.Reserve(3 * corner_count());
    by_group.Run([&](const SumSink& sink) {
      SendCornerGradients(device, saved, context.Upstream<Vec4>(output_), sink, slot);
    });
    const Tensor d_sums = by_group.Result(slot, saved.sums.shape());

    Sum sum(device);
    SendTangentGradients kernel{Read(context),
                                saved.of_corners.get(),
                                d_sums.data<Vec3>(),
                                {},
                                context.ReserveGradient(sum, vertices_),
                                context.ReserveGradient(sum, uv_.values)};
    sum.Run([&](const SumSink& sink) {
      kernel.sink = sink;
      ParallelForViews(device, "tangents_backward", views_, face_count_, kernel);
    });
    context.AddGradient(vertices_, sum, kernel.vertex_slot);
    context.AddGradient(uv_.values, sum, kernel.uv_slot);
  }

  void SendFaceTangents(Device& device, const TexturedFaces& mesh, const int32_t* groups,
                        const SumSink& sink, SumSlot slot) const {
    ParallelForViews(
        device, "tangent_sums", views_, face_count_, [=] BR_LAMBDA(int view, int face) {
          const Vec3 tangent = mesh.Tangent(view, face).unit;
          for (int k = 0; k < 3; ++k)
            SendVector(sink, slot, 3 * int64_t{groups[mesh.FirstCorner(view, face) + k]}, tangent);
        });
  }

  void SendCornerGradients(Device& device, const Groups& saved, const Vec4* upstream,
                           const SumSink& sink, SumSlot slot) const {
    const int32_t* groups = saved.of_corners.get();
    const Vec3* sums = saved.sums.data<Vec3>();
    ParallelFor(device, "tangent_sums_backward", corner_count(), [=] BR_LAMBDA(int64_t corner) {
      const int64_t group = groups[corner];
      SendVector(sink, slot, 3 * group, Normalize(sums[group]).Backward(upstream[corner].xyz()));
    });
  }

 private:
  int64_t corner_count() const { return int64_t{3} * views_ * face_count_; }

  TexturedFaces Read(const Context& context) const {
    return {context.ReadPerView<Vec3>(vertices_), context.Read<Index3>(faces_), uv_.Read(context),
            face_count_};
  }

  TangentsSettings settings_;
  Ref vertices_, faces_, output_;
  AttributeRefs uv_;
  int views_ = 0, face_count_ = 0;
};

}  // namespace

OperatorPtr MakeOperator(const TangentsSettings& settings) {
  return std::make_unique<Tangents>(settings);
}

}  // namespace bitraster
