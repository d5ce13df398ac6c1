// The K nearest targets of each point.

#include "core/distance/tree.h"

namespace bitraster {
namespace {

struct NeighbourQuery {
  const PrimitiveList& targets;
  Vec3 point;

  BR_HD Closest To(int target) const {
    return Closest::Find(point, targets.At(target), targets.corners);
  }
  BR_HD float Distance(int target) const { return To(target).distance; }
  BR_HD float Gap(const Bounds& node) const { return node.SquaredDistance({point, point}); }
  BR_HD static float Tighten(const Tree::Level& /*level*/, int /*node*/, const Bounds& /*aligned*/,
                             float gap) {
    return gap;
  }
};

struct FindNeighbours {
  PrimitiveList points, targets;
  int count;
  Tree tree;
  int32_t* ids;
  float* distances;

  BR_HD void operator()(int i) const {
    const int element = points.ElementOf(i);
    const NeighbourQuery query{targets, points.At(i).x};
    const PerLane<int> found =
        tree.SeveralNearest(query, targets.Start(element), targets.Start(element + 1), count);
    ForEachLane([&](int k) {
      if (k >= count) return;
      ids[i * count + k] = found[k];
      if (distances != nullptr)
        distances[i * count + k] = found[k] < 0 ? 0 : query.Distance(found[k]);
    });
  }
};

struct SendNeighbourGradients {
  PrimitiveList points, targets;
  int count;
  const int32_t* ids;
  const float* upstream;
  SumSlot point_slot, target_slot;
  SumSink sink;

  BR_HD void operator()(int64_t pair) const {
    if (ids[pair] < 0) return;
    const int i = static_cast<int>(pair) / count;
    const Closest closest = NeighbourQuery{targets, points.At(i).x}.To(ids[pair]);
    const Vec3 d_offset = closest.offset * (2 * upstream[pair]);
    points.Send(sink, point_slot, i, 0, d_offset);
    for (int k = 0; k < targets.corners; ++k)
      targets.Send(sink, target_slot, ids[pair], k, d_offset * -closest.weights[k]);
  }
};

class KNearest : public Operator {
 public:
  explicit KNearest(KNearestSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    points_ = PrimitiveRefs::Declare(plan, "queries", settings_.queries);
    targets_ = PrimitiveRefs::Declare(plan, "targets", settings_.targets);
    plan.Require(points_.sizes.elements == targets_.sizes.elements, "first",
                 "must give both sides as many elements");
    plan.Require(points_.sizes.corners == 1, "queries", "must be points");
    plan.Require(settings_.count >= 1 && settings_.count <= kWarpSize, "count", "must be 1 to 32");
    if (!plan.ok()) return;
    ids_type_ = {DType::kInt32, {points_.sizes.count, settings_.count}};
    distances_ =
        plan.Output(settings_.distances, ids_type_.shape, {points_.vertices, targets_.vertices});
    ids_ = plan.IndexOutput(settings_.ids, ids_type_.shape, -1, targets_.sizes.count);
    plan.Scratch(BuiltTree::kSizePerPrimitive * targets_.sizes.count + ids_type_.size());
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const PrimitiveList points = points_.ReadChecked(context),
                        targets = targets_.ReadChecked(context);
    const Tensor ids = context.WriteAnyway(ids_, ids_type_);
    const BuiltTree tree = BuiltTree::WithCopies(device, targets, points.count);
    ParallelForWarps(device, "k_nearest", points.count,
                     FindNeighbours{points, targets, static_cast<int>(settings_.count), tree.get(),
                                    ids.data<int32_t>(), context.Write(distances_)});
    context.Save(ids);
  }

  void Backward(Context& context) const override {
    const Tensor& ids = context.Saved<Tensor>();
    Sum sum(context.device());
    SendNeighbourGradients send{points_.Read(context),
                                targets_.Read(context),
                                static_cast<int>(settings_.count),
                                ids.data<int32_t>(),
                                context.Upstream(distances_),
                                context.ReserveGradient(sum, points_.vertices),
                                context.ReserveGradient(sum, targets_.vertices)};
    sum.Run([&](const SumSink& sink) {
      send.sink = sink;
      ParallelFor(context.device(), "k_nearest_backward", ids.count(), send);
    });
    context.AddGradient(points_.vertices, sum, send.point_slot);
    context.AddGradient(targets_.vertices, sum, send.target_slot);
  }

 private:
  KNearestSettings settings_;
  PrimitiveRefs points_, targets_;
  TensorType ids_type_;
  Ref distances_, ids_;
};

}  // namespace

OperatorPtr MakeOperator(const KNearestSettings& settings) {
  return std::make_unique<KNearest>(settings);
}

}  // namespace bitraster
