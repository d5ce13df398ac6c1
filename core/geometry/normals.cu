#include "core/arrays/settings.h"
#include "core/geometry/normals.h"
#include "core/geometry/triangles.h"
#include "core/numerics/vector.h"
#include "core/parallel/loops.h"
#include "core/pipeline/context.h"
#include "core/pipeline/declaration.h"

namespace bitraster {
namespace {

struct Triangles {
  PerView<Vec3> vertices;
  const Index3* faces;
  int vertex_count;
  int face_count;

  BR_HD Vector3<Vec3> CornersOf(int view, int face) const {
    const Index3 index = faces[face];
    return {vertices[view][index.x], vertices[view][index.y], vertices[view][index.z]};
  }
  // Twice the area long.
  BR_HD Vec3 Normal(int view, int face) const {
    const Vector3<Vec3> p = CornersOf(view, face);
    return Cross(p.y - p.x, p.z - p.x);
  }
  BR_HD void Send(const SumSink& sink, SumSlot slot, int view, int vertex, Vec3 term) const {
    const int64_t first = 3 * (int64_t{view} * vertex_count + vertex);
    sink.AddSeveral<3>(slot, {first, first + 1, first + 2}, {term.x, term.y, term.z});
  }
};

struct SendNormals {
  Triangles mesh;
  SumSink sink;
  SumSlot slot;

  BR_HD void operator()(int view, int face) const {
    const Vec3 normal = mesh.Normal(view, face);
    for (int k = 0; k < 3; ++k) mesh.Send(sink, slot, view, mesh.faces[face][k], normal);
  }
};

struct SendNormalGradients {
  Triangles mesh;
  const Vec3* d_vertex_normals;
  const Vec3* d_face_normals;
  SumSink sink;
  SumSlot slot;

  BR_HD void operator()(int view, int face) const {
    const Index3 index = mesh.faces[face];
    if (RepeatsAnIndex(index)) return;
    Vec3 d_normal =
        d_face_normals == nullptr ? Vec3{} : d_face_normals[view * mesh.face_count + face];
    for (int k = 0; k < 3 && d_vertex_normals != nullptr; ++k) {
      d_normal = d_normal + d_vertex_normals[view * mesh.vertex_count + index[k]];
    }
    const Vector3<Vec3> p = mesh.CornersOf(view, face);
    for (int k = 0; k < 3; ++k) {
      mesh.Send(sink, slot, view, index[k],
                Cross(p[NextCorner(k)] - p[NextCorner(NextCorner(k))], d_normal));
    }
  }
};

// The normals before they are made unit.
class AreaNormals : public Operator {
 public:
  explicit AreaNormals(NormalsTensors settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    vertices_ = plan.Floats("vertices", settings_.vertices, "B?,V,3");
    faces_ = plan.Indices("faces", settings_.faces, "F,3", 0, plan.size('V'));
    views_ = plan.ViewCount();
    sizes_ = {.vertex_count = plan.size('V'), .face_count = plan.size('F')};
    Shape shape = plan.shape(vertices_);
    if (!plan.ok()) return;
    plan.Scratch(Sum::kSizePerElement * ElementCount(shape));
    vertex_normals_ = plan.Output("vertex_normals", settings_.vertex_normals, shape, {vertices_});
    shape[shape.size() - 2] = sizes_.face_count;
    face_normals_ = plan.Output("face_normals", settings_.face_normals, shape, {vertices_});
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const Triangles mesh = Read(context);
    if (context.Wants(face_normals_)) {
      Vec3* normals = context.Write<Vec3>(face_normals_);
      ParallelForViews(device, "face_normals", views_, mesh.face_count,
                       [=] BR_LAMBDA(int view, int face) {
                         normals[view * mesh.face_count + face] = mesh.Normal(view, face);
                       });
    }
    if (!context.Wants(vertex_normals_)) return;
    Sum sum(device);
    const SumSlot slot = sum.Reserve(context.tensor(vertices_).count());
    sum.Run([&](const SumSink& sink) {
      ParallelForViews(device, "vertex_normals", views_, mesh.face_count,
                       SendNormals{mesh, sink, slot});
    });
    context.Set(vertex_normals_, sum.Result(slot, context.shape(vertices_)));
  }

  void Backward(Context& context) const override {
    Sum sum(context.device());
    const SumSlot slot = context.ReserveGradient(sum, vertices_);
    sum.Run([&](const SumSink& sink) {
      ParallelForViews(context.device(), "normals_backward", views_, sizes_.face_count,
                       SendNormalGradients{Read(context), context.Upstream<Vec3>(vertex_normals_),
                                           context.Upstream<Vec3>(face_normals_), sink, slot});
    });
    context.AddGradient(vertices_, sum, slot);
  }

 private:
  Triangles Read(const Context& context) const {
    return {context.ReadPerView<Vec3>(vertices_), context.Read<Index3>(faces_), sizes_.vertex_count,
            sizes_.face_count};
  }

  NormalsTensors settings_;
  Triangles sizes_{};
  int views_ = 0;
  Ref vertices_, faces_, vertex_normals_, face_normals_;
};

}  // namespace

OperatorPtr MakeNormals(const NormalsTensors& settings) {
  return MakeComposition([settings](Declaration& plan) {
    NormalsTensors unscaled = settings;
    if (!settings.vertex_normals.empty())
      unscaled.vertex_normals = plan.Temporary("vertex_normals");
    if (!settings.face_normals.empty()) unscaled.face_normals = plan.Temporary("face_normals");
    plan.Add(std::make_unique<AreaNormals>(unscaled));
    for (const auto field : {&NormalsTensors::vertex_normals, &NormalsTensors::face_normals}) {
      if (!(settings.*field).empty())
        plan.Add(MakeOperator(NormalizeSettings{unscaled.*field, settings.*field}));
    }
  });
}

}  // namespace bitraster
