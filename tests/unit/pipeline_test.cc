// Planning: shapes, caches, and what steps are told of their readers.

#include <gmock/gmock.h>

#include "core/base/lru_cache.h"
#include "core/pipeline/declaration.h"
#include "core/pipeline/execution.h"
#include "core/pipeline/shape_pattern.h"

namespace bitraster {
namespace {

using testing::ElementsAre;
using testing::Optional;
using testing::Pair;

TEST(LruCache, AnEntryThatIsUsedOutlivesManyThatAreNot) {
  LruCache<int, int> cache(3);
  cache[-1] = 7;
  for (int key = 0; key < 100; ++key) {
    cache[key] = key;
    ASSERT_NE(cache.Find(-1), nullptr);
  }
  EXPECT_THAT(cache.entries(), ElementsAre(Pair(-1, 7), Pair(99, 99), Pair(98, 98)));
  EXPECT_EQ(cache.Find(97), nullptr);
}

TEST(ShapePattern, AnOutputFollowsFromTheInputs) {
  ShapeBindings bindings;
  EXPECT_THAT(bindings.Match({2, 5, 6, 3}, "*A,V,C"), Optional(0));
  EXPECT_THAT(bindings.Match({}, "*I"), Optional(0));
  EXPECT_THAT(bindings.Expand("*A,*I,C,2"), Optional(ElementsAre(2, 5, 3, 2)));
  EXPECT_THAT(bindings.Expand("B?,V"), Optional(ElementsAre(6)));
  EXPECT_THAT(bindings.Match({4, 6, 3}, "B?,V,3"), Optional(18));
  EXPECT_THAT(bindings.Match({1, 6, 3}, "B?,V,3"), Optional(0));
  EXPECT_THAT(bindings.Expand("B?,V"), Optional(ElementsAre(4, 6)));
  EXPECT_EQ(bindings.Expand("N"), std::nullopt);
  EXPECT_EQ(bindings.Expand("_,3"), std::nullopt);
}

TEST(ShapePattern, AShapeThatDoesNotFitBindsNothing) {
  ShapeBindings bindings;
  ASSERT_TRUE(bindings.Match({2, 5, 3}, "*A,C"));
  EXPECT_FALSE(bindings.Match({5, 2}, "*A"));
  EXPECT_FALSE(bindings.Match({9, 4}, "N,C"));
  EXPECT_TRUE(bindings.Match({8, 4}, "C|N,4"));
  EXPECT_EQ(bindings.Describe("*A,C|N"), "[*A, C] or [N] with *A = [2, 5], C = 3, N = 8");
}

// What the planner told a step.
struct Answers {
  bool may_overwrite = false;
  bool may_skip_output = false;
  bool may_skip_gradient = false;
};

// Reads one image and writes another. If it `promises`, it looks only where there are faces.
class Probe : public Operator {
 public:
  Probe(std::string input, std::string output, bool promises, Answers* answers)
      : input_name_(std::move(input)),
        output_name_(std::move(output)),
        promises_(promises),
        answers_(answers) {}

  void Declare(Declaration& plan) override {
    input_ = plan.Floats("input", input_name_, "1");
    face_id_ = plan.Indices("face_id", "face_id", "1", -1, 1);
    output_ = plan.Output("output", output_name_, {1}, {input_});
    if (!promises_) return;
    plan.ReadsOnlyWhereCovered(input_, face_id_);
    plan.ReadsGradientOnlyWhereCovered(output_, face_id_);
  }
  void Forward(Context& context) const override {
    answers_->may_overwrite = context.MayOverwrite(input_);
    answers_->may_skip_output = context.IsReadOnlyWhereCovered(output_, face_id_);
    context.Set(output_, FullTensor(context.device(), {1}, 1));
  }
  void Backward(Context& context) const override {
    answers_->may_skip_gradient = context.IsGradientReadOnlyWhereCovered(input_, face_id_);
    context.AddGradient(input_, FullTensor(context.device(), {1}, 1));
  }

 private:
  std::string input_name_, output_name_;
  bool promises_;
  Answers* answers_;
  Ref input_, face_id_, output_;
};

// "x" becomes "middle", from which a step that promises makes "y", and one that does not makes "z".
// Returns whether `middle` may be overwritten, left unwritten, and its gradient left unwritten.
std::array<bool, 3> AnswersFor(const Goal& goal, const ExecutionOptions& options = {}) {
  const std::unique_ptr<Device> device = OpenCpuDevice({.thread_count = 1});
  device->BeginJob();
  const TensorMap inputs{{"x", FullTensor(*device, {1}, 1)},
                         {"face_id", Tensor(*device, {DType::kInt32, {1}, {0, 0}})}};
  Answers writer, reader, other;
  std::vector<ListedOperator> operators;
  operators.push_back({"writer", std::make_unique<Probe>("x", "middle", true, &writer)});
  operators.push_back({"reader", std::make_unique<Probe>("middle", "y", true, &reader)});
  operators.push_back({"other", std::make_unique<Probe>("middle", "z", false, &other)});
  const Execution execution(
      *device, *Program::Compile(*Plan::Create(*device, inputs, std::move(operators)), goal),
      inputs, options);
  EXPECT_TRUE(device->EndJob().ok());
  EXPECT_FALSE(writer.may_overwrite) << "an input belongs to the caller";
  return {reader.may_overwrite, writer.may_skip_output, reader.may_skip_gradient};
}

TEST(Planner, AllowsShortcutsOnlyWhereNoReaderCanNotice) {
  EXPECT_THAT(AnswersFor({{"y"}, {{"y"}}, {"x"}}), ElementsAre(true, true, true));
  // The caller wants the tensor, or its gradient.
  EXPECT_THAT(AnswersFor({{"y", "middle"}, {{"y"}}, {"x"}}), ElementsAre(false, false, false));
  EXPECT_THAT(AnswersFor({{"y"}, {{"y"}}, {"x", "middle"}}), ElementsAre(true, true, false));
  // A second reader runs.
  EXPECT_THAT(AnswersFor({{"y", "z"}, {{"y"}}, {"x"}}), ElementsAre(false, false, false));
  EXPECT_THAT(AnswersFor({{"y"}, {{"y"}}, {"x"}}, {.observer = [](const Observation&) {}}),
              ElementsAre(false, false, false));
}

}  // namespace

}  // namespace bitraster
