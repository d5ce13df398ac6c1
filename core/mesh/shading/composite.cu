// What lies where no face does: coverage, and backgrounds.

#include "core/mesh/stages.h"
#include "core/parallel/loops.h"

namespace bitraster {
namespace {

class Coverage : public Operator {
 public:
  Coverage(std::string face_id, std::string alpha)
      : face_id_name_(std::move(face_id)), alpha_name_(std::move(alpha)) {}

  void Declare(Declaration& plan) override {
    face_id_ = plan.Indices("face_id", face_id_name_, "B,H,W", kNoFace, kMaxElementCount);
    alpha_ = plan.Output("alpha", alpha_name_, plan.shape(face_id_), {});
  }

  void Forward(Context& context) const override {
    WriteCoverage(context.device(), context.Read<int32_t>(face_id_),
                  context.tensor(face_id_).count(), context.Write(alpha_));
  }

 private:
  std::string face_id_name_, alpha_name_;
  Ref face_id_, alpha_;
};

// Finds an image's element in a background that is one colour, one image, or one for each view.
struct Backdrop {
  const int32_t* face_id;
  int channels;
  int background_count;

  BR_HD bool Shows(int element) const { return face_id[element / channels] == kNoFace; }
  BR_HD int Index(int element) const { return element % background_count; }
};

struct SendBackgroundGradient {
  Backdrop backdrop;
  const float* upstream;
  SumSink sink;
  SumSlot slot;

  BR_HD void operator()(int64_t i) const {
    const auto element = static_cast<int>(i);
    if (backdrop.Shows(element)) sink.AddShared(slot, backdrop.Index(element), upstream[i]);
  }
};

class Composite : public Operator {
 public:
  explicit Composite(CompositeSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    image_ = plan.Floats(settings_.image);
    plan.Images("image");
    face_id_ = plan.Indices(settings_.face_id, kNoFace, kMaxElementCount);
    background_ = plan.Floats(settings_.background);
    output_ = plan.Output(settings_.output, {image_, background_});
    plan.Scratch(Sum::kSizePerElement * ElementCount(plan.shape(background_)));
  }

  void Forward(Context& context) const override {
    const Backdrop backdrop = Read(context);
    const float* image = context.Read(image_);
    const float* background = context.Read(background_);
    float* output = context.Write(output_);
    ParallelFor(
        context.device(), "composite", context.tensor(image_).count(), [=] BR_LAMBDA(int64_t i) {
          const auto element = static_cast<int>(i);
          output[i] = backdrop.Shows(element) ? background[backdrop.Index(element)] : image[i];
        });
  }

  void Backward(Context& context) const override {
    Device& device = context.device();
    const Backdrop backdrop = Read(context);
    const float* upstream = context.Upstream(output_);
    const int64_t count = context.tensor(image_).count();
    if (context.WantsGradient(image_)) {
      float* d_image = context.WriteGradient(image_);
      ParallelFor(device, "composite_backward", count, [=] BR_LAMBDA(int64_t i) {
        d_image[i] = backdrop.Shows(static_cast<int>(i)) ? 0 : upstream[i];
      });
    }
    Sum sum(device);
    const SumSlot slot = context.ReserveGradient(sum, background_);
    sum.Run([&](const SumSink& sink) {
      ParallelFor(device, "background_backward", count,
                  SendBackgroundGradient{backdrop, upstream, sink, slot});
    });
    context.AddGradient(background_, sum, slot);
  }

 private:
  Backdrop Read(const Context& context) const {
    return {context.Read<int32_t>(face_id_), static_cast<int>(context.shape(image_).back()),
            static_cast<int>(context.tensor(background_).count())};
  }

  CompositeSettings settings_;
  Ref image_, face_id_, background_, output_;
};

}  // namespace

void WriteCoverage(Device& device, const int32_t* face_id, int64_t count, float* alpha) {
  ParallelFor(device, "coverage", count,
              [=] BR_LAMBDA(int64_t i) { alpha[i] = face_id[i] == kNoFace ? 0 : 1; });
}

OperatorPtr MakeCoverage(std::string face_id, std::string alpha) {
  return std::make_unique<Coverage>(std::move(face_id), std::move(alpha));
}

OperatorPtr MakeOperator(const CompositeSettings& settings) {
  return std::make_unique<Composite>(settings);
}

}  // namespace bitraster
