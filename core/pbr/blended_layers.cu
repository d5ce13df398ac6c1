#include "core/mesh/screen_mesh.h"
#include "core/parallel/loops.h"
#include "core/pbr/blended_layers.h"

namespace bitraster {
namespace {

struct KeepBlendedFaces {
  const int32_t *blends, *face_id, *behind;
  int32_t* output;
  Counters counters;

  BR_HD bool Blends(int face) const {
    return face != kNoFace && (blends == nullptr || blends[face] != 0);
  }

  BR_HD void operator()(Pixel pixel) const {
    const int face = face_id[pixel.index];
    output[pixel.index] = Blends(face) ? face : kNoFace;
    if (behind != nullptr && Blends(face) && Blends(behind[pixel.index]))
      counters.Increment(pixel.view, 0);
  }
};

class BlendedLayer : public Operator {
 public:
  explicit BlendedLayer(BlendedLayerSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    plan.Indices("faces", settings_.faces, "F,3", 0, kMaxElementCount);
    if (!settings_.blends.empty())
      blends_ = plan.Indices("face_materials", settings_.blends, "F", 0, 2);
    face_id_ = DeclareFaceIds(plan, "face_id", settings_.face_id);
    stack_ = plan.Images("face_id");
    output_ =
        plan.IndexOutput("face_id", settings_.output, stack_.shape(), kNoFace, plan.size('F'));
    if (settings_.behind.empty()) return;
    behind_ = DeclareFaceIds(plan, "face_id", settings_.behind);
    tally_ = plan.Tally({"pixels_over_max_layers"}, stack_.views);
  }

  void Forward(Context& context) const override {
    ParallelForPixels(
        context.device(), "blended_layer", stack_,
        KeepBlendedFaces{context.Read<int32_t>(blends_), context.Read<int32_t>(face_id_),
                         context.Read<int32_t>(behind_), context.Write<int32_t>(output_),
                         behind_.exists() ? context.counters(tally_) : Counters{}});
  }

 private:
  BlendedLayerSettings settings_;
  ImageStack stack_;
  Ref blends_, face_id_, behind_, output_;
  int tally_ = 0;
};

}  // namespace

OperatorPtr MakeBlendedLayer(BlendedLayerSettings settings) {
  return std::make_unique<BlendedLayer>(std::move(settings));
}

}  // namespace bitraster
