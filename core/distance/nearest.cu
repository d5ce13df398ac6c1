#include "core/distance/copies.h"
#include "core/distance/tree.h"

namespace bitraster {
namespace {

// One side holds points, and the other anything.
struct Pairing {
  PrimitiveList queries, targets;

  BR_HD bool points_ask() const { return queries.corners == 1; }
  BR_HD const PrimitiveList& points() const { return points_ask() ? queries : targets; }
  BR_HD const PrimitiveList& shapes() const { return points_ask() ? targets : queries; }

  BR_HD Closest Between(const Triangle& query, const Triangle& target) const {
    return Closest::Find(points_ask() ? query.x : target.x, points_ask() ? target : query,
                         shapes().corners);
  }
};

// The two kinds of query that Tree::Nearest takes.
struct PointQuery {
  const PrimitiveList& targets;
  Vec3 point;

  BR_HD PointQuery(const Pairing& pairing, int i)
      : targets(pairing.targets), point(pairing.queries.At(i).x) {}

  BR_HD float Distance(int target) const {
    return Closest::Find(point, targets.At(target), targets.corners).distance;
  }
  BR_HD float Gap(const Bounds& node) const { return node.SquaredDistance({point, point}); }
  BR_HD float Tighten(const Tree::Level& level, int node, const Bounds& aligned, float gap) const {
    if (level.oriented == nullptr || !level.oriented[node].exists) return gap;
    return Max(gap, level.oriented[node].SquaredDistance(point, aligned));
  }
};

struct ShapeQuery {
  const Pairing& pairing;
  Triangle shape;
  Bounds bounds;

  BR_HD ShapeQuery(const Pairing& pairing, int i)
      : pairing(pairing), shape(pairing.queries.At(i)), bounds(Bounds::Of(shape)) {}

  BR_HD float Distance(int target) const {
    return Closest::Find(pairing.targets.At(target).x, shape, pairing.queries.corners).distance;
  }
  BR_HD float Gap(const Bounds& node) const { return node.SquaredDistance(bounds); }
  // The shape's own bounds cannot tell apart nodes that are much smaller than they are.
  BR_HD float Tighten(const Tree::Level& /*level*/, int /*node*/, const Bounds& aligned,
                      float gap) const {
    if (!(2 * aligned.LongestSide() < bounds.LongestSide())) return gap;
    return Max(gap, SquaredSeparation(aligned, shape, pairing.queries.corners));
  }
};

template <typename Query, bool kTightens>
struct FindNearest {
  Pairing pairing;
  Tree tree;
  const int32_t* originals;  // Of the queries. Null if copies are searched too.
  int32_t* ids;

  BR_HD void operator()(int i) const {
    if (originals != nullptr && originals[i] != i) return;
    const int element = pairing.queries.ElementOf(i);
    const int nearest = tree.Nearest<kTightens>(Query(pairing, i), pairing.targets.Start(element),
                                                pairing.targets.Start(element + 1));
    OneLane([&] { ids[i] = nearest; });
  }
};

void FindNearestIds(Device& device, const Pairing& pairing, int32_t* ids) {
  const int count = pairing.queries.count;
  const bool handles_crowds = BuiltTree::MustHandleCrowds(device, count, pairing.targets.count);
  const BuiltTree tree(device, pairing.targets,
                       handles_crowds ? BuiltTree::Crowds::kThinOut : BuiltTree::Crowds::kIgnore);
  const Buffer<int32_t> found = handles_crowds ? FindOriginals(device, pairing.queries) : nullptr;
  const int32_t* originals = found.get();
  const auto search = [&]<typename Query, bool kTightens>() {
    ParallelForWarps(device, "nearest", count,
                     FindNearest<Query, kTightens>{pairing, tree.get(), originals, ids});
  };
  // Tighter bounds take registers, so a search that can do without has a kernel without them.
  if (!pairing.points_ask()) {
    handles_crowds ? search.operator()<ShapeQuery, true>() : search.operator()<ShapeQuery, false>();
  } else if (tree.get().levels[1].oriented != nullptr) {
    search.operator()<PointQuery, true>();
  } else {
    search.operator()<PointQuery, false>();
  }
  ParallelFor(device, "nearest_copies", handles_crowds ? count : 0, [=] BR_LAMBDA(int64_t i) {
    if (originals[i] != i) ids[i] = ids[originals[i]];
  });
}

struct Describe {
  Pairing pairing;
  const int32_t* ids;
  float* distances;
  Vec3* points;
  float* barycentrics;

  BR_HD void operator()(int64_t index) const {
    const auto i = static_cast<int>(index);
    Closest closest{};
    Vec3 point{};
    if (ids[i] >= 0) {
      closest = pairing.Between(pairing.queries.At(i), pairing.targets.At(ids[i]));
      const Triangle t = pairing.shapes().At(pairing.points_ask() ? ids[i] : i);
      point = Fma(t.x, closest.weights.x, Fma(t.y, closest.weights.y, t.z * closest.weights.z));
    }
    if (distances != nullptr) distances[i] = closest.distance;
    if (points != nullptr) points[i] = point;
    const int corners = pairing.shapes().corners;
    for (int k = 0; barycentrics != nullptr && k < corners; ++k)
      barycentrics[i * corners + k] = closest.weights[k];
  }
};

struct SendGradients {
  Pairing pairing;
  const int32_t* ids;
  const float* d_distances;
  const Vec3* d_points;
  const float* d_barycentrics;
  SumSlot point_slot, shape_slot;
  SumSink sink;

  // Through the weights, to one of the corners 0 to 2 or to the point, 3.
  BR_HD static Vec3 WeightsBackward(Vec3 p, const Triangle& t, const Closest& closest,
                                    Vec3 d_weights, int moved) {
    float d[3];
    for (int axis = 0; axis < 3; ++axis) {
      const auto lift = [&](Vec3 v, int own) {
        const auto derivative = [&](int k) { return own == moved && k == axis ? 1.0f : 0.0f; };
        return Dual3{{v.x, derivative(0)}, {v.y, derivative(1)}, {v.z, derivative(2)}};
      };
      const Dual3 w = WeightsOn<Dual>(closest.part, lift(p, 3),
                                      {lift(t.x, 0), lift(t.y, 1), lift(t.z, 2)}, closest.scale);
      d[axis] = Dot(d_weights, {w.x.derivative, w.y.derivative, w.z.derivative});
    }
    return {d[0], d[1], d[2]};
  }

  BR_HD void operator()(int64_t index) const {
    const auto i = static_cast<int>(index);
    if (ids[i] < 0) return;
    const int point = pairing.points_ask() ? i : ids[i];
    const int shape = pairing.points_ask() ? ids[i] : i;
    const int corners = pairing.shapes().corners;
    const Vec3 p = pairing.points().At(point).x;
    const Triangle t = pairing.shapes().At(shape);
    const Closest closest = Closest::Find(p, t, corners);
    // The distance is least in the weights, so their change adds nothing to its own.
    const Vec3 d_offset = closest.offset * (d_distances == nullptr ? 0 : 2 * d_distances[i]);
    const Vec3 d_closest = d_points == nullptr ? Vec3{} : d_points[i];
    const auto d_weight = [&](int k) {
      return Dot(d_closest, t[k] - t.x) +
             (d_barycentrics == nullptr || k >= corners ? 0 : d_barycentrics[i * corners + k]);
    };
    const auto through_weights = [&](int moved) {
      if (d_points == nullptr && d_barycentrics == nullptr) return Vec3{};
      return WeightsBackward(p, t, closest, {d_weight(0), d_weight(1), d_weight(2)}, moved);
    };
    pairing.points().Send(sink, point_slot, point, 0, d_offset + through_weights(3));
    for (int k = 0; k < corners; ++k)
      pairing.shapes().Send(sink, shape_slot, shape, k,
                            Fma(d_closest - d_offset, closest.weights[k], through_weights(k)));
  }
};

class Nearest : public Operator {
 public:
  explicit Nearest(NearestSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    const NearestSettings& s = settings_;
    queries_ = PrimitiveRefs::Declare(plan, "queries", s.queries);
    targets_ = PrimitiveRefs::Declare(plan, "targets", s.targets);
    const Pairing sizes{queries_.sizes, targets_.sizes};
    plan.Require(sizes.queries.elements == sizes.targets.elements, "first",
                 "must give both sides as many elements");
    plan.Require(sizes.points().corners == 1, "indices", "one side must hold points");
    const int count = sizes.queries.count;
    const std::vector<Ref> sources{queries_.vertices, targets_.vertices};
    distances_ = plan.Output(s.distances, {count}, sources);
    closest_ = plan.Output(s.closest, {count, 3}, sources);
    barycentrics_ = plan.Output(s.barycentrics, {count, sizes.shapes().corners}, sources);
    ids_ = plan.IndexOutput(s.ids, {count}, -1, sizes.targets.count);
    plan.Scratch(BuiltTree::kSizePerPrimitive * sizes.targets.count +
                 count * (kOriginalsSizePerPrimitive + int64_t{sizeof(int32_t)}));
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const Pairing pairing{queries_.ReadChecked(context), targets_.ReadChecked(context)};
    const int count = pairing.queries.count;
    const Tensor ids = context.WriteAnyway(ids_, {DType::kInt32, {count}});
    FindNearestIds(device, pairing, ids.data<int32_t>());
    ParallelFor(device, "nearest_results", count,
                Describe{pairing, ids.data<int32_t>(), context.Write(distances_),
                         context.Write<Vec3>(closest_), context.Write(barycentrics_)});
    context.Save(ids);
  }

  void Backward(Context& context) const override {
    const Pairing pairing{queries_.Read(context), targets_.Read(context)};
    const Ref points = pairing.points_ask() ? queries_.vertices : targets_.vertices;
    const Ref shapes = pairing.points_ask() ? targets_.vertices : queries_.vertices;
    Sum sum(context.device());
    SendGradients send{pairing,
                       context.Saved<Tensor>().data<int32_t>(),
                       context.Upstream(distances_),
                       context.Upstream<Vec3>(closest_),
                       context.Upstream(barycentrics_),
                       context.ReserveGradient(sum, points),
                       context.ReserveGradient(sum, shapes)};
    sum.Run([&](const SumSink& sink) {
      send.sink = sink;
      ParallelFor(context.device(), "nearest_backward", pairing.queries.count, send);
    });
    context.AddGradient(points, sum, send.point_slot);
    context.AddGradient(shapes, sum, send.shape_slot);
  }

 private:
  NearestSettings settings_;
  PrimitiveRefs queries_, targets_;
  Ref distances_, closest_, barycentrics_, ids_;
};

}  // namespace

OperatorPtr MakeOperator(const NearestSettings& settings) {
  return std::make_unique<Nearest>(settings);
}

}  // namespace bitraster
