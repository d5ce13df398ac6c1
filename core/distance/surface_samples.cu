// Points spread evenly over faces. Areas become integers, so that their running sum has no order.

#include "core/distance/primitives.h"
#include "core/numerics/hash.h"

namespace bitraster {
namespace {

// Twice the area.
BR_HD float AreaOf(const Triangle& t) {
  const Vec3 normal = Cross(t.y - t.x, t.z - t.x);
  return Clamp(Dot(normal, Normalize(normal).unit), 0.0f, float{kMaxFloat});
}

struct FindExponents {
  PrimitiveList mesh;
  uint32_t* exponents;

  BR_HD void operator()(int64_t face) const {
    const uint32_t exponent = SumExponent(AreaOf(mesh.At(static_cast<int>(face))));
    uint32_t* largest = exponents + mesh.ElementOf(static_cast<int>(face));
    if (exponent > AtomicLoad(largest)) AtomicMax(largest, exponent);
  }
};

// Faces without area count a little, so that an element made only of them still has samples.
struct Shares {
  PrimitiveList mesh;
  const uint32_t* exponents;

  BR_HD int64_t operator()(int64_t face) const {
    const auto i = static_cast<int>(face);
    return 1 + ToFixedPoint(AreaOf(mesh.At(i)), exponents[mesh.ElementOf(i)]);
  }
};

struct Sampler {
  PrimitiveList mesh;
  int count;
  uint64_t seed, step;

  // Sample i of every element draws the same numbers, so that none depends on its place.
  BR_HD Vec3 Weights(int sample) const {
    const float u = RandomUniform(seed, step, 3 * int64_t{sample % count} + 1);
    const float v = RandomUniform(seed, step, 3 * int64_t{sample % count} + 2);
    return {Min(u, v), Abs(u - v), 1 - Max(u, v)};
  }
};

struct Draw {
  Sampler sampler;
  const int64_t* offsets;
  Vec3* points;
  int32_t* first;
  int32_t* face_ids;
  uint32_t* no_faces;

  BR_HD void operator()(int64_t index) const {
    const auto i = static_cast<int>(index);
    const int element = i / sampler.count;
    if (first != nullptr && i % sampler.count == 0) first[element] = i;
    const int begin = sampler.mesh.Start(element);
    const int end = sampler.mesh.Start(element + 1);
    face_ids[i] = 0;
    if (points != nullptr) points[i] = {};
    if (begin >= end) return AtomicStore(no_faces, 1u);
    const uint64_t bits = RandomBits(sampler.seed, sampler.step, 3 * int64_t{i % sampler.count});
    // A share of the whole, so that a small change in the areas moves few samples to another face.
    const double share = static_cast<double>(bits >> 12) * 0x1p-52;
    const int64_t whole = offsets[end] - offsets[begin];
    const int64_t drawn =
        offsets[begin] + Min(static_cast<int64_t>(share * static_cast<double>(whole)), whole - 1);
    face_ids[i] =
        begin + FirstWhere(end - begin, [&](int k) { return offsets[begin + k + 1] > drawn; });
    const Triangle t = sampler.mesh.At(face_ids[i]);
    const Vec3 w = sampler.Weights(i);
    if (points != nullptr) points[i] = Fma(t.x, w.x, Fma(t.y, w.y, t.z * w.z));
  }
};

struct SamplesBackward {
  Sampler sampler;
  const int32_t* face_ids;
  const Vec3* upstream;
  SumSlot slot;
  SumSink sink;

  BR_HD void operator()(int64_t i) const {
    const Vec3 w = sampler.Weights(static_cast<int>(i));
    for (int k = 0; k < 3; ++k) sampler.mesh.Send(sink, slot, face_ids[i], k, upstream[i] * w[k]);
  }
};

class SampleSurface : public Operator {
 public:
  explicit SampleSurface(SampleSurfaceSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    const SampleSurfaceSettings& s = settings_;
    mesh_ = PrimitiveRefs::Declare(plan, "mesh", s.mesh);
    plan.Require(mesh_.sizes.corners == 3 && mesh_.sizes.count > 0, "mesh.indices",
                 "must be [F, 3], with at least one face");
    total_ = s.count * mesh_.sizes.elements;
    plan.Require(s.count > 0, "count", "must be positive");
    plan.Require(total_ <= kMaxSumTerms / 4, "count",
                 "times the elements exceeds the limit of 2^29",
                 absl::StatusCode::kResourceExhausted);
    points_ = plan.Output(s.points, {total_, 3}, {mesh_.vertices});
    first_ = plan.IndexOutput(s.first, {mesh_.sizes.elements}, 0, total_);
    face_ids_ = plan.IndexOutput(s.face_ids, {total_}, 0, mesh_.sizes.count);
    no_faces_ = plan.Guard(absl::StatusCode::kInvalidArgument,
                           "mesh.first: an element has no face to sample");
    plan.Scratch(Packing::kSizePerOwner * mesh_.sizes.count + total_ * int64_t{sizeof(int32_t)});
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const PrimitiveList mesh = mesh_.ReadChecked(context);
    const Buffer<uint32_t> exponents = device.AllocateFilled<uint32_t>(mesh.elements);
    ParallelFor(device, "sample_surface", mesh.count, FindExponents{mesh, exponents.get()});
    const Packing areas =
        Packing::Of(device, "sample_surface", mesh.count, Shares{mesh, exponents.get()});
    const Tensor face_ids = context.WriteAnyway(face_ids_, {DType::kInt32, {total_}});
    ParallelFor(
        device, "sample_surface", total_,
        Draw{Read(context), areas.offsets(), context.Write<Vec3>(points_),
             context.Write<int32_t>(first_), face_ids.data<int32_t>(), context.guard(no_faces_)});
    context.Save(face_ids);
  }

  void Backward(Context& context) const override {
    Sum sum(context.device());
    const SumSlot slot = context.ReserveGradient(sum, mesh_.vertices);
    sum.Run([&](const SumSink& sink) {
      ParallelFor(context.device(), "sample_surface_backward", total_,
                  SamplesBackward{Read(context), context.Saved<Tensor>().data<int32_t>(),
                                  context.Upstream<Vec3>(points_), slot, sink});
    });
    context.AddGradient(mesh_.vertices, sum, slot);
  }

 private:
  Sampler Read(const Context& context) const {
    return {mesh_.Read(context), static_cast<int>(settings_.count), settings_.seed,
            static_cast<uint64_t>(context.fit_step())};
  }

  SampleSurfaceSettings settings_;
  PrimitiveRefs mesh_;
  int64_t total_ = 0;
  Ref points_, first_, face_ids_;
  int no_faces_ = 0;
};

}  // namespace

OperatorPtr MakeOperator(const SampleSurfaceSettings& settings) {
  return std::make_unique<SampleSurface>(settings);
}

}  // namespace bitraster
