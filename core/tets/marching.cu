// Marching tetrahedra (Doi and Koide 1991). Faces come in the order of their tetrahedra, and
// vertices in that of the edges that they lie on.

#include "core/parallel/packing.h"
#include "core/tets/field.h"

namespace bitraster {
namespace {

BR_HD uint64_t EdgeKey(int a, int b) {
  return static_cast<uint64_t>(Min(a, b)) << 32 | static_cast<uint32_t>(Max(a, b));
}

struct CountFaces {
  Tets tets;

  BR_HD int operator()(int64_t tet) const {
    int inside = 0;
    for (const int vertex : tets.indices[tet].at) inside += tets.sdf[0][vertex] < 0 ? 1 : 0;
    return Min(inside, 4 - inside);
  }
};

// Gives each corner of each face the edge that it lies on.
struct ListCorners {
  Tets tets;
  const int64_t* offsets;
  uint64_t* edges;
  int32_t* corners;

  BR_HD void operator()(int64_t tet) const {
    if (offsets[tet] == offsets[tet + 1]) return;
    const Index4 index = tets.indices[tet];
    int v[4];  // Those inside come first.
    int inside = 0, outside = 4;
    for (const int vertex : index.at) v[tets.sdf[0][vertex] < 0 ? inside++ : --outside] = vertex;
    Corners ordered;
    for (int k = 0; k < 4; ++k) {
      const Vec3 p = tets.vertices[0][v[k]];
      ordered.at[k] = {p.x, p.y, p.z, 0};
    }
    const bool turned = !FieldGradient(ordered).is_right_handed();
    auto corner = static_cast<int32_t>(3 * offsets[tet]);
    const auto add_face = [&](uint64_t a, uint64_t b, uint64_t c) {
      for (const uint64_t edge : {a, turned ? c : b, turned ? b : c}) {
        edges[corner] = edge;
        corners[corner] = corner;
        ++corner;
      }
    };
    if (inside == 1) return add_face(EdgeKey(v[0], v[1]), EdgeKey(v[0], v[2]), EdgeKey(v[0], v[3]));
    if (inside == 3) return add_face(EdgeKey(v[0], v[3]), EdgeKey(v[1], v[3]), EdgeKey(v[2], v[3]));
    add_face(EdgeKey(v[0], v[2]), EdgeKey(v[0], v[3]), EdgeKey(v[1], v[3]));
    add_face(EdgeKey(v[0], v[2]), EdgeKey(v[1], v[3]), EdgeKey(v[1], v[2]));
  }
};

struct IsNewEdge {
  const uint64_t* edges;

  BR_HD int operator()(int64_t i) const { return i == 0 || edges[i] != edges[i - 1] ? 1 : 0; }
};

struct Weld {
  const uint64_t* edges;
  const int32_t* corners;
  const int64_t* offsets;
  uint64_t* vertex_edges;
  int32_t* faces;

  BR_HD void operator()(int64_t i) const {
    const int64_t vertex = offsets[i + 1] - 1;
    if (offsets[i] == vertex) vertex_edges[vertex] = edges[i];
    if (faces != nullptr) faces[corners[i]] = static_cast<int32_t>(vertex);
  }
};

// Rows of values on the grid's vertices, taken to where the field is 0 on each edge.
struct Interpolation {
  const uint64_t* edges;
  const float* sdf;
  const float* values;
  int channels;

  struct Cut {
    int a, b;
    float fraction;
  };

  BR_HD Cut CutOf(int64_t vertex) const {
    const auto a = static_cast<int>(edges[vertex] >> 32);
    const auto b = static_cast<int>(edges[vertex]);
    return {a, b, sdf[a] / (sdf[a] - sdf[b])};
  }
};

struct Interpolate {
  Interpolation in;
  float* output;

  BR_HD void operator()(int64_t vertex) const {
    const auto [a, b, fraction] = in.CutOf(vertex);
    for (int c = 0; c < in.channels; ++c) {
      const float from = in.values[a * in.channels + c];
      output[vertex * in.channels + c] = Fma(fraction, in.values[b * in.channels + c] - from, from);
    }
  }
};

struct InterpolateBackward {
  Interpolation in;
  const float* upstream;
  SumSlot values, sdf;
  SumSink sink;

  BR_HD void operator()(int64_t vertex) const {
    const auto [a, b, fraction] = in.CutOf(vertex);
    float d_fraction = 0;
    for (int c = 0; c < in.channels; ++c) {
      const float d = upstream[vertex * in.channels + c];
      const int64_t ends[2] = {a * in.channels + c, b * in.channels + c};
      d_fraction = Fma(d, in.values[ends[1]] - in.values[ends[0]], d_fraction);
      if (values.wanted()) sink.AddSeveral<2>(values, ends, {(1 - fraction) * d, fraction * d});
    }
    const float d_sdf = d_fraction / (in.sdf[a] - in.sdf[b]);
    if (sdf.wanted()) sink.AddSeveral<2>(sdf, {a, b}, {(1 - fraction) * d_sdf, fraction * d_sdf});
  }
};

struct Surface {
  int vertex_count;
  Buffer<uint64_t> edges;
};

class MarchTets : public Operator {
 public:
  explicit MarchTets(MarchTetsSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    const MarchTetsSettings& s = settings_;
    grid_ = TetRefs::Declare(plan, s.grid, /*with_views=*/false);
    attributes_ = plan.OptionalFloats(s.attributes);
    plan.Require(attributes_.exists() || s.mesh_attributes.empty(), "attributes",
                 "are required for mesh_attributes");
    plan.Require(s.max_vertices > 0 || s.max_faces == 0, "max_vertices",
                 "must be positive if max_faces is");
    vertices_ = plan.Output(s.mesh_vertices, {s.max_vertices, 3}, {grid_.vertices, grid_.sdf});
    mesh_attributes_ =
        plan.Output(s.mesh_attributes, {s.max_vertices, plan.size('C')}, {attributes_, grid_.sdf});
    faces_ =
        plan.IndexOutput(s.mesh_faces, {s.max_faces, 3}, 0, Min(s.max_vertices, kMaxElementCount));
    counts_ = plan.IndexOutput(s.counts, {2}, 0, kMaxElementCount);
    plan.Scratch(Packing::kSizePerOwner * plan.size('N'));
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const Tets tets = grid_.Read(context, 1);
    const Packing by_tet = Packing::Of(device, "tets_march", tets.count, CountFaces{tets});
    const int face_count = by_tet.Total(device, "faces");
    Pairs corners(device, 3 * int64_t{face_count});
    if (corners.count > kMaxElementCount)
      device.Fail(absl::ResourceExhaustedError("the surface's corners exceed the limit of 2^31"));
    ParallelFor(device, "tets_march", tets.count,
                ListCorners{tets, by_tet.offsets(), corners.keys.get(), corners.values.get()});
    corners.Sort(device, 32 + IndexBits(context.shape(grid_.sdf)[0]));
    const Packing distinct =
        Packing::Of(device, "tets_march", corners.count, IsNewEdge{corners.keys.get()});
    Surface surface{distinct.Total(device, "vertices")};
    const int32_t counts[] = {surface.vertex_count, face_count};
    if (context.Wants(counts_))
      device.Upload(context.Write<int32_t>(counts_), counts, sizeof(counts));
    if (!context.Wants(vertices_) && !context.Wants(faces_) && !context.Wants(mesh_attributes_))
      return;
    if (surface.vertex_count > settings_.max_vertices || face_count > settings_.max_faces) {
      device.Fail(absl::ResourceExhaustedError(
          absl::StrCat("march_tets: the surface has ", surface.vertex_count, " vertices and ",
                       face_count, " faces, but max_vertices is ", settings_.max_vertices,
                       " and max_faces is ", settings_.max_faces)));
    }

    surface.edges = device.Allocate<uint64_t>(surface.vertex_count);
    ParallelFor(device, "tets_march", corners.count,
                Weld{corners.keys.get(), corners.values.get(), distinct.offsets(),
                     surface.edges.get(), WriteZeros<int32_t>(context, faces_)});
    for (const auto& [input, output] : Interpolated()) {
      if (!context.Wants(output)) continue;
      ParallelFor(device, "tets_march", surface.vertex_count,
                  Interpolate{Read(context, surface, input), WriteZeros<float>(context, output)});
    }
    context.Save(surface);
  }

  void Backward(Context& context) const override {
    const auto& surface = context.Saved<Surface>();
    for (const auto& [input, output] : Interpolated()) {
      if (context.Upstream(output) == nullptr) continue;
      Sum sum(context.device());
      InterpolateBackward send{Read(context, surface, input), context.Upstream(output),
                               context.ReserveGradient(sum, input),
                               context.ReserveGradient(sum, grid_.sdf)};
      sum.Run([&](const SumSink& sink) {
        send.sink = sink;
        ParallelFor(context.device(), "tets_march_backward", surface.vertex_count, send);
      });
      context.AddGradient(input, sum, send.values);
      context.AddGradient(grid_.sdf, sum, send.sdf);
    }
  }

 private:
  std::array<std::pair<Ref, Ref>, 2> Interpolated() const {
    return {{{grid_.vertices, vertices_}, {attributes_, mesh_attributes_}}};
  }

  Interpolation Read(const Context& context, const Surface& surface, Ref input) const {
    return {surface.edges.get(), context.Read(grid_.sdf), context.Read(input),
            static_cast<int>(context.shape(input)[1])};
  }

  template <typename T>
  static T* WriteZeros(Context& context, Ref output) {
    T* data = context.Write<T>(output);
    if (data != nullptr) context.device().Fill(data, 0, context.tensor(output).type().size());
    return data;
  }

  MarchTetsSettings settings_;
  TetRefs grid_;
  Ref attributes_, vertices_, faces_, mesh_attributes_, counts_;
};

}  // namespace

OperatorPtr MakeOperator(const MarchTetsSettings& settings) {
  return std::make_unique<MarchTets>(settings);
}

}  // namespace bitraster
