// What each face takes from its material: an index, or the placement of its texture coordinates.

#include <algorithm>

#include "core/mesh/surface/attribute.h"
#include "core/parallel/loops.h"
#include "core/pbr/materials/steps.h"

namespace bitraster {
namespace {

class FaceTable : public Operator {
 public:
  FaceTable(std::string face_materials, std::vector<int32_t> table, std::string output)
      : input_name_(std::move(face_materials)),
        output_name_(std::move(output)),
        table_(std::move(table)) {}

  void Declare(Declaration& plan) override {
    input_ = plan.Indices("face_materials", input_name_, "F", 0, std::ssize(table_));
    output_ = plan.IndexOutput("face_materials", output_name_, plan.shape(input_), 0,
                               std::ranges::max(table_) + 1);
    plan.Scratch(std::ssize(table_) * int64_t{sizeof(int32_t)});
  }

  void Forward(Context& context) const override {
    const Buffer<int32_t> memory = context.device().AllocateCopy(table_);
    const int32_t* table = memory.get();
    const auto* materials = context.Read<int32_t>(input_);
    auto* output = context.Write<int32_t>(output_);
    ParallelFor(context.device(), "face_table", context.tensor(input_).count(),
                [=] BR_LAMBDA(int64_t face) { output[face] = table[materials[face]]; });
  }

 private:
  std::string input_name_, output_name_;
  std::vector<int32_t> table_;
  Ref input_, output_;
};

struct PlacedCorners {
  AttributeView sets[kMaxUvSets];
  const UvPlacement* placements;
  const int32_t* face_materials;
  int face_count;

  BR_HD const UvPlacement& Of(int face) const {
    return placements[face_materials == nullptr ? 0 : face_materials[face]];
  }
  BR_HD int Index(int view, int face, int corner) const {
    return (view * face_count + face) * 3 + corner;
  }
};

struct WritePlacedUv : PlacedCorners {
  Vec2* output;

  BR_HD void operator()(int view, int face) const {
    const UvPlacement& own = Of(face);
    const CornerRows uv = sets[own.set].At(view, face);
    const auto row = [&](const float* m, int k) {
      return Fma(m[0], uv[0][k], Fma(m[1], uv[1][k], m[2]));
    };
    for (int k = 0; k < 3; ++k)
      output[Index(view, face, k)] = {row(own.matrix, k), row(own.matrix + 3, k)};
  }
};

struct SendPlacedUvGradients : PlacedCorners {
  const Vec2* upstream;
  SumSlot slots[kMaxUvSets];
  SumSink sink;

  BR_HD void operator()(int view, int face) const {
    const UvPlacement& own = Of(face);
    if (!slots[own.set].wanted()) return;
    const AttributeView& set = sets[own.set];
    for (int k = 0; k < 3; ++k) {
      const Vec2 d = upstream[Index(view, face, k)];
      const int64_t first = view * set.values.view_stride + 2 * int64_t{set.rows[face][k]};
      sink.AddSeveral<2>(
          slots[own.set], {first, first + 1},
          {Dot(d, {own.matrix[0], own.matrix[3]}), Dot(d, {own.matrix[1], own.matrix[4]})});
    }
  }
};

class PlaceUv : public Operator {
 public:
  explicit PlaceUv(PlaceUvSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    plan.Indices("faces", settings_.faces, "F,3", 0, kMaxElementCount);
    if (!settings_.face_materials.empty()) {
      face_materials_ = plan.Indices("face_materials", settings_.face_materials, "F", 0,
                                     std::ssize(settings_.placements));
    }
    sets_.resize(settings_.sets.size());
    std::vector<Ref> sources;
    for (const UvPlacement& placement : settings_.placements) {
      AttributeRefs& set = sets_[placement.set];
      if (set.values.exists()) continue;
      set = AttributeRefs::DeclareAnother(plan, "uv_sets", settings_.sets[placement.set],
                                          settings_.faces);
      sources.push_back(set.values);
    }
    views_ = plan.ViewCount();
    face_count_ = plan.size('F');
    output_ = plan.Output("uv_sets", settings_.output, {views_, face_count_, 3, 2}, sources);
    plan.Scratch(std::ssize(settings_.placements) * int64_t{sizeof(UvPlacement)});
  }

  void Forward(Context& context) const override {
    const Buffer<UvPlacement> placements = context.device().AllocateCopy(settings_.placements);
    ParallelForViews(context.device(), "place_uv", views_, face_count_,
                     WritePlacedUv{Read(context, placements.get()), context.Write<Vec2>(output_)});
  }

  void Backward(Context& context) const override {
    const Buffer<UvPlacement> placements = context.device().AllocateCopy(settings_.placements);
    SendPlacedUvGradients kernel{Read(context, placements.get()), context.Upstream<Vec2>(output_)};
    Sum sum(context.device());
    for (size_t i = 0; i < sets_.size(); ++i)
      kernel.slots[i] = context.ReserveGradient(sum, sets_[i].values);
    sum.Run([&](const SumSink& sink) {
      kernel.sink = sink;
      ParallelForViews(context.device(), "place_uv_backward", views_, face_count_, kernel);
    });
    for (size_t i = 0; i < sets_.size(); ++i)
      context.AddGradient(sets_[i].values, sum, kernel.slots[i]);
  }

 private:
  PlacedCorners Read(const Context& context, const UvPlacement* placements) const {
    PlacedCorners corners{{}, placements, context.Read<int32_t>(face_materials_), face_count_};
    for (size_t i = 0; i < sets_.size(); ++i) corners.sets[i] = sets_[i].Read(context);
    return corners;
  }

  PlaceUvSettings settings_;
  std::vector<AttributeRefs> sets_;  // Those that no placement uses do not exist.
  Ref face_materials_, output_;
  int views_ = 0, face_count_ = 0;
};

}  // namespace

OperatorPtr MakeFaceTable(std::string face_materials, std::vector<int32_t> table,
                          std::string output) {
  return std::make_unique<FaceTable>(std::move(face_materials), std::move(table),
                                     std::move(output));
}

OperatorPtr MakePlaceUv(PlaceUvSettings settings) {
  return std::make_unique<PlaceUv>(std::move(settings));
}

}  // namespace bitraster
