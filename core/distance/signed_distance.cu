// The distance to a closed mesh, with the sign that the crossings of a line give it.

#include "core/distance/tree.h"

namespace bitraster {
namespace {

// A line through a point, along one axis.
struct AxisLine {
  Vec3 point;
  int axis;

  // From the point, with z along the line. Faces that share a position agree on it.
  BR_HD Vec3 Local(Vec3 position) const {
    const Vec3 d = position - point;
    return {d[(axis + 1) % 3], d[(axis + 2) % 3], d[axis]};
  }

  BR_HD bool Meets(const Bounds& bounds) const {
    const Vec3 low = Local(bounds.low), high = Local(bounds.high);
    return low.x <= 0 && high.x >= 0 && low.y <= 0 && high.y >= 0;
  }

  // Twice the area that an edge spans with the line. The products are exact, and so is its sign.
  BR_HD static double Area(Vec3 a, Vec3 b) {
    return static_cast<double>(a.x) * b.y - static_cast<double>(a.y) * b.x;
  }
  // A line through an edge or a vertex counts as moved by (e, e^2) for a tiny e (Edelsbrunner and
  // Mucke 1990), so it crosses just one of the faces there.
  BR_HD static int Side(Vec3 a, Vec3 b) {
    const double area = Area(a, b);
    if (area != 0) return area > 0 ? 1 : -1;
    if (a.y != b.y) return a.y > b.y ? 1 : -1;
    return a.x == b.x ? 0 : (a.x < b.x ? 1 : -1);
  }

  // Each is the count of exits less that of entries.
  struct Crossings {
    int all = 0;
    int ahead = 0;
  };

  BR_HD void Count(const Triangle& face, Crossings& crossings) const {
    const Vec3 a = Local(face.x), b = Local(face.y), c = Local(face.z);
    const int side = Side(a, b);
    if (Side(b, c) != side || Side(c, a) != side) return;
    crossings.all += side;
    if (side * (Area(b, c) * a.z + Area(c, a) * b.z + Area(a, b) * c.z) > 0)
      crossings.ahead += side;
  }
};

struct SignDistances {
  PrimitiveList points, faces;
  Tree tree;
  const float* squares;
  float* distances;
  uint32_t* guard;

  BR_HD void operator()(int i) const {
    const int element = points.ElementOf(i);
    const int begin = faces.Start(element), end = faces.Start(element + 1);
    int winding = 0;
    bool is_closed = begin >= end;
    BR_NO_UNROLL
    for (int axis = 0; axis < 3 && !is_closed; ++axis) {
      const AxisLine line{points.At(i).x, axis};
      PerLane<AxisLine::Crossings> found{};
      tree.ForEachWithin(
          begin, end, [&](const Bounds& bounds) { return line.Meets(bounds); },
          [&](int lane, int face) { line.Count(faces.At(face), found[lane]); });
      is_closed = SumOfLanes([&](int lane) { return found[lane].all; }) == 0;
      winding = SumOfLanes([&](int lane) { return found[lane].ahead; });
    }
    OneLane([&] {
      if (!is_closed) RaiseAt(guard, i);
      distances[i] = winding != 0 && squares[i] > 0 ? -Sqrt(squares[i]) : Sqrt(squares[i]);
    });
  }
};

struct SquareGradients {
  const float* distances;
  const float* upstream;
  float* d_squares;

  BR_HD void operator()(int64_t i) const {
    d_squares[i] = distances[i] == 0 ? 0 : upstream[i] / (2 * distances[i]);
  }
};

class SignedDistance : public Operator {
 public:
  explicit SignedDistance(SignedDistanceSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    points_ = PrimitiveRefs::Declare(plan, "queries", settings_.queries);
    faces_ = PrimitiveRefs::Declare(plan, "mesh", settings_.mesh);
    plan.Require(points_.sizes.corners == 1, "queries", "must be points");
    plan.Require(faces_.sizes.corners == 3, "mesh", "must have faces");
    const std::string squares = plan.Temporary("squares");
    plan.Add(MakeOperator(NearestSettings{settings_.queries, settings_.mesh, squares}));
    squares_ = plan.Floats("distances", squares, "N");
    distances_ = plan.Output(settings_.distances, {squares_});
    guard_ = plan.ElementGuard(
        "queries", plan.shape(squares_), absl::StatusCode::kInvalidArgument,
        "has no sign: the mesh has holes around it, or faces whose corners go opposite ways");
    plan.Scratch(BuiltTree::kSizePerPrimitive * faces_.sizes.count);
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const PrimitiveList points = points_.Read(context), faces = faces_.Read(context);
    const BuiltTree tree = BuiltTree::WithCopies(device, faces, points.count);
    ParallelForWarps(device, "signed_distance", points.count,
                     SignDistances{points, faces, tree.get(), context.Read(squares_),
                                   context.Write(distances_), context.guard(guard_)});
    context.Save(context.tensor(distances_));
  }

  void Backward(Context& context) const override {
    ParallelFor(context.device(), "signed_distance_backward", points_.sizes.count,
                SquareGradients{context.Saved<Tensor>().data<float>(), context.Upstream(distances_),
                                context.WriteGradient(squares_)});
  }

 private:
  SignedDistanceSettings settings_;
  PrimitiveRefs points_, faces_;
  Ref squares_, distances_;
  int guard_ = 0;
};

}  // namespace

OperatorPtr MakeOperator(const SignedDistanceSettings& settings) {
  return std::make_unique<SignedDistance>(settings);
}

}  // namespace bitraster
