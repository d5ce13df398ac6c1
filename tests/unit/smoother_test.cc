// Large Steps' solver gives the same bits however many iterations a launch runs.

#include "core/optimize/smoother.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "tests/unit/devices.h"

namespace bitraster {
namespace {

class SmootherTest : public OnEachDevice {
 protected:
  template <typename T>
  Tensor Upload(const std::vector<T>& values, const TensorType& type) {
    Tensor tensor(*device_, type);
    device_->Upload(tensor.data<T>(), values.data(), type.size());
    return tensor;
  }

  // Returns how many iterations a launch ran.
  int ExpectTheSameBits(std::vector<int32_t> corners, int vertex_count, int patch_count) {
    std::seed_seq seed{vertex_count};
    std::mt19937 random(seed);
    std::vector<int32_t> shuffled(vertex_count);
    std::iota(shuffled.begin(), shuffled.end(), 0);
    std::ranges::shuffle(shuffled, random);
    for (int32_t& corner : corners) corner = shuffled[corner];
    const Tensor faces =
        Upload(corners, {.dtype = DType::kInt32, .shape = {std::ssize(corners) / 3, 3}});
    const TensorType type{.shape = {2, vertex_count, 2}};
    std::vector<float> values(ElementCount(type.shape));
    for (float& value : values)
      value = random() % 4 == 0 ? -0.0f : std::normal_distribution<float>()(random);
    const Tensor b = Upload(values, type);
    const auto solve = [&](const Smoother& smoother) {
      return device_->DownloadVector(smoother.Solve(*device_, b).data<uint32_t>(), b.count());
    };
    const Smoother patched(*device_, faces, vertex_count, 1.5f, patch_count);
    EXPECT_EQ(solve(patched), solve({*device_, faces, vertex_count, 1.5f, 0}));
    EXPECT_TRUE(device_->ok()) << device_->status();
    return patched.iterations_per_launch();
  }

  static std::vector<int32_t> Grid(int side) {
    std::vector<int32_t> corners;
    for (int i = 0; i < side * (side - 1); ++i) {
      if (i % side < side - 1)
        corners.insert(corners.end(), {i, i + 1, i + side, i + 1, i + side + 1, i + side});
    }
    return corners;
  }

  // Around vertex 0, through those from `first`.
  static std::vector<int32_t> WithFan(std::vector<int32_t> corners, int first, int degree) {
    for (int i = 0; i < degree; ++i)
      corners.insert(corners.end(), {0, first + i, first + (i + 1) % degree});
    return corners;
  }
};

TEST_P(SmootherTest, PatchesOfAGrid) {
  EXPECT_GE(ExpectTheSameBits(Grid(40), 1600, 1), 5);
  EXPECT_GE(ExpectTheSameBits(Grid(40), 1600, 37), 10);
}

TEST_P(SmootherTest, AHighDegreeAndUnusedVertices) {
  EXPECT_GE(ExpectTheSameBits(WithFan(Grid(12), 144, 41), 300, 4), 10);
}

TEST_P(SmootherTest, AFanThatFitsInNoPatch) {
  EXPECT_EQ(ExpectTheSameBits(WithFan({}, 1, 1100), 1101, 4), 1);
}

INSTANTIATE_TEST_SUITE_P(, SmootherTest, testing::Values("cpu", "cuda"));

}  // namespace
}  // namespace bitraster
