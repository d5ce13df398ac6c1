// Regularisers over a mesh's edges. Each gradient is gathered, so none needs a sum.

#include "core/geometry/adjacency.h"
#include "core/geometry/neighbours.h"
#include "core/geometry/normals.h"
#include "core/geometry/triangles.h"
#include "core/losses/ratio_loss.h"
#include "core/losses/settings.h"

namespace bitraster {
namespace {

// Rows of values on the vertices, or on the faces, of one mesh for each item.
struct MeshValues {
  static constexpr int kRunLength = 1;

  PerView<float> values;
  int channels;
  float* gradient = nullptr;

  BR_HD static int Load(int /*item*/, int i) { return i; }
  BR_HD Vec3 Row(int item, int i) const { return reinterpret_cast<const Vec3*>(values[item])[i]; }
  BR_HD void SetRowGradient(int item, int i, Vec3 d) const {
    reinterpret_cast<Vec3*>(gradient + item * values.view_stride)[i] = d;
  }
};

// From the mean of each vertex's neighbours to the vertex. They are stored because the gradient
// reads a vertex's offset once for each of its neighbours.
class LaplacianOffsets : public Operator {
 public:
  LaplacianOffsets(std::string values, std::string faces, std::string offsets)
      : values_name_(std::move(values)),
        faces_name_(std::move(faces)),
        offsets_name_(std::move(offsets)) {}

  void Declare(Declaration& plan) override {
    values_ = plan.Floats("values", values_name_, "B?,N,C");
    vertex_count_ = plan.size('N');
    faces_ = plan.Indices("faces", faces_name_, "F,3", 0, vertex_count_);
    offsets_ = plan.Output("values", offsets_name_, plan.shape(values_), {});
    plan.Scratch(Neighbours::Size(plan.size('N'), plan.size('F')));
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const int vertex_count = vertex_count_;
    const auto channels = static_cast<int>(context.shape(values_).back());
    const Neighbours neighbours = Neighbours::Of(device, context.tensor(faces_), vertex_count);
    const float* values = context.Read(values_);
    float* offsets = context.Write(offsets_);
    ParallelFor(device, "laplacian", context.tensor(values_).count(), [=] BR_LAMBDA(int64_t i) {
      const int vertex = static_cast<int>(i) / channels % vertex_count;
      offsets[i] = neighbours.Laplacian(values + i - vertex * channels, channels, vertex) /
                   ToFloat(Max(neighbours.Degree(vertex), 1));
    });
  }

 private:
  std::string values_name_, faces_name_, offsets_name_;
  Ref values_, faces_, offsets_;
  int vertex_count_ = 0;
};

struct LaplacianFormula : MeshValues {
  Neighbours neighbours;
  PerView<float> offsets;

  BR_HD float Offset(int item, int vertex, int channel) const {
    return offsets[item][vertex * channels + channel];
  }

  BR_HD Ratio Term(int item, int vertex) const {
    float square = 0;
    for (int c = 0; c < channels; ++c)
      square = Fma(Offset(item, vertex, c), Offset(item, vertex, c), square);
    return {square, neighbours.Degree(vertex) > 0 ? 1.0f : 0.0f};
  }

  BR_HD void Backward(int item, int vertex, Ratio d_term) const {
    for (int c = 0; c < channels; ++c) {
      float total = Offset(item, vertex, c);
      neighbours.ForEach(vertex, [&](int other) {
        total -= Offset(item, other, c) / ToFloat(neighbours.Degree(other));
      });
      gradient[item * values.view_stride + vertex * channels + c] = 2 * total * d_term.numerator;
    }
  }
};

// Each edge comes once from either end, in both sums.
struct EdgeLengthFormula : MeshValues {
  Neighbours neighbours;
  float length;

  // Calls body(direction from the other end, excess length).
  template <typename Body>
  BR_HD void ForEachEdge(int item, int vertex, const Body& body) const {
    neighbours.ForEach(vertex, [&](int other) {
      const Vec3 edge = Row(item, vertex) - Row(item, other);
      const Vec3 unit = Normalize(edge).unit;
      body(unit, Dot(unit, edge) - length);
    });
  }

  BR_HD Ratio Term(int item, int vertex) const {
    float total = 0;
    ForEachEdge(item, vertex, [&](Vec3, float excess) { total = Fma(excess, excess, total); });
    return {total, ToFloat(neighbours.Degree(vertex))};
  }

  BR_HD void Backward(int item, int vertex, Ratio d_term) const {
    Vec3 total{};
    ForEachEdge(item, vertex, [&](Vec3 unit, float excess) { total = Fma(unit, excess, total); });
    SetRowGradient(item, vertex, total * (4 * d_term.numerator));
  }
};

// On unit face normals. Each shared edge comes once from either face.
struct NormalConsistencyFormula : MeshValues {
  Adjacency adjacency;

  // Calls body(normal) for each face across an edge, turned over if it is wound the other way.
  template <typename Body>
  BR_HD void ForEachNeighbour(int item, int face, const Body& body) const {
    for (int k = 0; k < 3; ++k) {
      const Twin twin = adjacency.Of(item, 3 * face + k);
      if (twin.exists())
        body(Row(item, twin.half_edge() / 3) * (twin.runs_same_way() ? -1.0f : 1.0f));
    }
  }

  BR_HD Ratio Term(int item, int face) const {
    Ratio total{};
    ForEachNeighbour(item, face, [&](Vec3 other) {
      total = {total.numerator + (1 - Dot(Row(item, face), other)), total.denominator + 1};
    });
    return total;
  }

  BR_HD void Backward(int item, int face, Ratio d_term) const {
    Vec3 total{};
    ForEachNeighbour(item, face, [&](Vec3 other) { total = total + other; });
    SetRowGradient(item, face, total * (-2 * d_term.numerator));
  }
};

struct MeshLossNames {
  std::string field;
  std::string values;
  std::string faces;
  LossOutputs outputs;
};

template <typename Formula>
class MeshLoss : public RatioLoss<Formula> {
 public:
  MeshLoss(MeshLossNames names, Formula settings) : names_(std::move(names)), settings_(settings) {}

  void Declare(Declaration& plan) override {
    values_ = plan.Floats(names_.field, names_.values, kOnOffsets ? "B?,N,C" : "B?,N,3");
    row_count_ = plan.size('N');
    faces_ =
        plan.Indices("faces", names_.faces, "F,3", 0, kOnFaces ? kMaxElementCount : row_count_);
    plan.Require(plan.size('F') <= kMaxFaceCount, "faces", "exceed the limit of 2^28",
                 absl::StatusCode::kResourceExhausted);
    settings_.channels = plan.size('C');
    if constexpr (kOnOffsets) {
      const std::string offsets = plan.Temporary("offsets");
      plan.Add(std::make_unique<LaplacianOffsets>(names_.values, names_.faces, offsets));
      offsets_ = plan.Floats(names_.field, offsets, "B?,N,C");
    }
    plan.Scratch(Neighbours::Size(plan.size('N'), plan.size('F')));
    this->DeclareOutputs(plan, names_.outputs, plan.size('B'), row_count_, {values_});
  }

 protected:
  Formula Read(const Context& context) const override {
    Formula formula = settings_;
    formula.values = context.ReadPerView(values_);
    if constexpr (kOnOffsets) formula.offsets = context.ReadPerView(offsets_);
    if constexpr (kOnFaces) {
      formula.adjacency = FoundAdjacency::KeptWith(context.device(), context.tensor(faces_));
    } else {
      formula.neighbours = Neighbours::Of(context.device(), context.tensor(faces_), row_count_);
    }
    return formula;
  }

  void AttachGradients(Context& context, Formula& formula) const override {
    formula.gradient = context.WriteGradient(values_);
  }

 private:
  static constexpr bool kOnFaces = std::is_same_v<Formula, NormalConsistencyFormula>;
  static constexpr bool kOnOffsets = std::is_same_v<Formula, LaplacianFormula>;

  MeshLossNames names_;
  Formula settings_;
  Ref values_, faces_, offsets_;
  int row_count_ = 0;
};

template <typename Formula>
OperatorPtr MakeMeshLoss(MeshLossNames names, Formula settings) {
  return std::make_unique<MeshLoss<Formula>>(std::move(names), settings);
}

}  // namespace

OperatorPtr MakeOperator(const LaplacianLossSettings& settings) {
  return MakeMeshLoss({"values", settings.values, settings.faces, LossOutputs::Of(settings)},
                      LaplacianFormula{});
}

OperatorPtr MakeOperator(const EdgeLengthLossSettings& settings) {
  return MakeComposition([settings](Declaration& plan) {
    plan.Require(settings.length >= 0 && IsFinite(settings.length), "length",
                 "must be finite and not negative");
    plan.Add(
        MakeMeshLoss({"vertices", settings.vertices, settings.faces, LossOutputs::Of(settings)},
                     EdgeLengthFormula{{}, {}, settings.length}));
  });
}

OperatorPtr MakeOperator(const NormalConsistencyLossSettings& settings) {
  return MakeComposition([settings](Declaration& plan) {
    const std::string normals = plan.Temporary("face_normals");
    plan.Add(MakeNormals(
        {.vertices = settings.vertices, .faces = settings.faces, .face_normals = normals}));
    plan.Add(MakeMeshLoss({"vertices", normals, settings.faces, LossOutputs::Of(settings)},
                          NormalConsistencyFormula{}));
  });
}

}  // namespace bitraster
