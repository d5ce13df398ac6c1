// A camera's intrinsics and distortion as the inputs of an operator. For .cu files only.

#ifndef CORE_CAMERA_LENS_INPUTS_H_
#define CORE_CAMERA_LENS_INPUTS_H_

#include "core/camera/camera.h"
#include "core/camera/lens_model.h"
#include "core/pipeline/context.h"
#include "core/pipeline/declaration.h"

namespace bitraster {

// The parameters are numbered as LensModel::Of takes them.
struct LensParameters {
  struct Slots {
    SumSlot intrinsics, distortion;
  };

  PerView<float> intrinsics;
  PerView<float> distortion;
  int count;  // Of both together.
  bool fisheye;

  BR_HD float At(int view, int i) const {
    return i < 4 ? intrinsics[view][i] : (i < count ? distortion[view][i - 4] : 0.0f);
  }
  BR_HD bool is_valid(int view) const { return At(view, 0) > 0 && At(view, 1) > 0; }

  BR_HD LensModel<float> Model(int view) const {
    return LensModel<float>::Of(fisheye, [&](int i) { return At(view, i); });
  }
  // With derivatives with respect to one parameter, or to none if `varied` is -1.
  BR_HD LensModel<Dual> Model(int view, int varied) const {
    return LensModel<Dual>::Of(fisheye,
                               [&](int i) { return Dual{At(view, i), i == varied ? 1.0f : 0.0f}; });
  }

  // Sends term(model) for each parameter that wants a gradient, with the model varied in it.
  template <typename Term>
  BR_HD void Send(const SumSink& sink, Slots slots, int view, const Term& term) const {
    BR_NO_UNROLL
    for (int i = 0; i < count; ++i) {
      const SumSlot slot = i < 4 ? slots.intrinsics : slots.distortion;
      if (!slot.wanted()) continue;
      sink.AddShared(
          slot, i < 4 ? view * intrinsics.view_stride + i : view * distortion.view_stride + i - 4,
          term(Model(view, i)));
    }
  }
};

struct LensInputs {
  static LensInputs Declare(Declaration& plan, const Camera& camera) {
    const LensInputs inputs{plan.Floats(camera.intrinsics, "camera"),
                            DeclareDistortion(plan, camera),
                            camera.projection == Projection::kFisheye};
    plan.SumsGradientOf(inputs.intrinsics);
    plan.SumsGradientOf(inputs.distortion);
    return inputs;
  }

  LensParameters Read(const Context& context) const {
    return {context.ReadPerView(intrinsics), context.ReadPerView(distortion),
            4 + (distortion.exists() ? static_cast<int>(context.shape(distortion).back()) : 0),
            fisheye};
  }
  LensParameters::Slots Reserve(Context& context, Sum& sum) const {
    return {context.ReserveGradient(sum, intrinsics), context.ReserveGradient(sum, distortion)};
  }
  void AddGradients(Context& context, const Sum& sum, LensParameters::Slots slots) const {
    context.AddGradient(intrinsics, sum, slots.intrinsics);
    context.AddGradient(distortion, sum, slots.distortion);
  }

  Ref intrinsics, distortion;
  bool fisheye = false;
};

}  // namespace bitraster

#endif  // CORE_CAMERA_LENS_INPUTS_H_
