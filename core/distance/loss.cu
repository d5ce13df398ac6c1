#include "core/distance/primitives.h"

namespace bitraster {
namespace {

// The distances from one side's primitives.
struct Direction {
  PrimitiveList from;
  const float* distances;

  BR_HD float Share(int element) const {
    return 1 / ToFloat(Max(from.Start(element + 1) - from.Start(element), 1));
  }
};

struct SendDistances {
  Direction direction;
  SumSlot slot;
  SumSink sink;

  BR_HD void operator()(int64_t i) const {
    const int element = direction.from.ElementOf(static_cast<int>(i));
    sink.AddShared(slot, element, direction.distances[i] * direction.Share(element));
  }
};

struct DistanceGradients {
  Direction direction;
  const float* d_total;
  const float* d_per_item;
  float* d_distances;

  BR_HD void operator()(int64_t i) const {
    const int element = direction.from.ElementOf(static_cast<int>(i));
    const float d_item = (d_total == nullptr ? 0 : *d_total / ToFloat(direction.from.elements)) +
                         (d_per_item == nullptr ? 0 : d_per_item[element]);
    d_distances[i] = d_item * direction.Share(element);
  }
};

class DistanceLoss : public Operator {
 public:
  explicit DistanceLoss(DistanceLossSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    const Primitives sides[] = {settings_.a, settings_.b};
    sides_[0] = PrimitiveRefs::Declare(plan, "a", sides[0]);
    sides_[1] = PrimitiveRefs::Declare(plan, "b", sides[1]);
    for (int side = 0; side < 2; ++side) {
      const std::string distances = plan.Temporary("distances");
      plan.Add(MakeOperator(NearestSettings{sides[side], sides[1 - side], distances}));
      distances_[side] = plan.Floats("distances", distances, "_");
    }
    total_ = plan.Output(settings_.total, {}, {distances_[0], distances_[1]});
    per_item_ =
        plan.Output(settings_.per_item, {sides_[0].sizes.elements}, {distances_[0], distances_[1]});
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const int elements = sides_[0].sizes.elements;
    Sum sum(device);
    const SumSlot slot = sum.Reserve(elements);
    sum.Run([&](const SumSink& sink) {
      for (int side = 0; side < 2; ++side)
        ParallelFor(device, "distance_loss", sides_[side].sizes.count,
                    SendDistances{Read(context, side), slot, sink});
    });
    const Tensor per_item = sum.Result(slot, {elements});
    if (context.Wants(per_item_)) context.Set(per_item_, per_item);
    const float* items = per_item.data<float>();
    float* total = context.Write(total_);
    ParallelFor(device, "distance_loss", total == nullptr ? 0 : 1, [=] BR_LAMBDA(int64_t /*only*/) {
      *total = SumInAnyOrder(elements, [&](int i) { return items[i]; }) / ToFloat(elements);
    });
  }

  void Backward(Context& context) const override {
    for (int side = 0; side < 2; ++side) {
      ParallelFor(
          context.device(), "distance_loss_backward", sides_[side].sizes.count,
          DistanceGradients{Read(context, side), context.Upstream(total_),
                            context.Upstream(per_item_), context.WriteGradient(distances_[side])});
    }
  }

 private:
  Direction Read(const Context& context, int side) const {
    return {sides_[side].Read(context), context.Read(distances_[side])};
  }

  DistanceLossSettings settings_;
  PrimitiveRefs sides_[2];
  Ref distances_[2];
  Ref total_, per_item_;
};

}  // namespace

OperatorPtr MakeOperator(const DistanceLossSettings& settings) {
  return std::make_unique<DistanceLoss>(settings);
}

}  // namespace bitraster
