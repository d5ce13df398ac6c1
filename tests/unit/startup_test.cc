// A device that cannot compute must be refused with its name, never draw an empty image.

#include <gmock/gmock.h>

#include "core/device/cpu/cpu_device.h"
#include "core/device/cuda/gpu_support.h"
#include "core/mesh/self_check.h"
#include "core/parallel/self_check.h"

namespace bitraster {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Optional;

auto NamesTheBuildAnd(const char* cause) {
  return AllOf(HasSubstr(cause), HasSubstr(BuiltArchitectures()));
}

GpuProbe WorkingGpu() {
  return {.driver_version = 12000,
          .runtime_version = 12090,
          .device_count = 1,
          .device_name = "Tesla V100",
          .compute_capability = 70};
}

TEST(GpuSupport, OnlyAnAbsentOrOldGpuLetsAutoTakeTheCpu) {
  EXPECT_EQ(CheckGpuSupport(WorkingGpu()), absl::OkStatus());

  const absl::Status no_driver = CheckGpuSupport({.runtime_version = 12090});
  EXPECT_TRUE(absl::IsNotFound(no_driver));
  EXPECT_THAT(no_driver.message(), NamesTheBuildAnd("no NVIDIA driver"));

  GpuProbe old_driver = WorkingGpu();
  old_driver.driver_version = 11080;
  EXPECT_TRUE(absl::IsFailedPrecondition(CheckGpuSupport(old_driver)));
  EXPECT_THAT(CheckGpuSupport(old_driver).message(),
              AllOf(NamesTheBuildAnd("too old"), HasSubstr("CUDA 11.8")));
  EXPECT_THAT(WhyTooOld(CheckGpuSupport(old_driver)), Optional(HasSubstr("needs CUDA 12.0")));

  GpuProbe old_gpu = WorkingGpu();
  old_gpu.device_name = "GTX 1080 Ti";
  old_gpu.compute_capability = 61;
  old_gpu.kernel_error = "no kernel image is available";
  EXPECT_TRUE(absl::IsFailedPrecondition(CheckGpuSupport(old_gpu)));
  EXPECT_THAT(WhyTooOld(CheckGpuSupport(old_gpu)), Optional(HasSubstr("GTX 1080 Ti is sm_61")));

  GpuProbe other_architecture = WorkingGpu();
  other_architecture.kernel_error = "no kernel image is available";
  EXPECT_TRUE(absl::IsFailedPrecondition(CheckGpuSupport(other_architecture)));
  EXPECT_THAT(CheckGpuSupport(other_architecture).message(),
              AllOf(NamesTheBuildAnd("Tesla V100, sm_70"), HasSubstr("CUDA 12.0")));
  EXPECT_EQ(WhyTooOld(CheckGpuSupport(other_architecture)), std::nullopt);
}

TEST(SelfCheck, CatchesASortThatReturnsZeros) {
  struct : CpuDevice {
    void SortPairs(const uint64_t*, const int32_t*, uint64_t* keys, int32_t* values, int64_t count,
                   int) override {
      std::fill_n(keys, count, 0);
      std::fill_n(values, count, 0);
    }
  } device;
  EXPECT_THAT(CheckKnownAnswers(device).message(),
              AllOf(NamesTheBuildAnd("sort"), HasSubstr(device.info().name)));
}

TEST(SelfCheck, CatchesAScanThatDoesNothing) {
  struct : CpuDevice {
    void ExclusiveScan(const int64_t*, int64_t*, int64_t) override {}
  } device;
  EXPECT_THAT(CheckKnownAnswers(device).message(), NamesTheBuildAnd("scan"));
}

TEST(SelfCheck, CatchesADepthBufferThatIsNotCleared) {
  struct Faulty : CpuDevice {
    Faulty() : CpuDevice({.thread_count = 3}) {}  // So many share the keys, as a GPU's threads do.

    void Fill(void* to, uint8_t byte, int64_t size) override {
      constexpr int64_t kSizeOfKeys = int64_t{sizeof(uint64_t)} * 16 * 16;
      CpuDevice::Fill(to, byte, size);
      if (size >= kSizeOfKeys) CpuDevice::Fill(to, static_cast<uint8_t>(~byte), kSizeOfKeys);
    }
  } device;
  EXPECT_THAT(CheckKnownRender(device).message(), NamesTheBuildAnd("render"));
}

// Wherever memory runs out, the job ends in an error: no kernel sees a null pointer.
TEST(Allocation, MayFailAtAnyPoint) {
  struct : CpuDevice {
    void* AllocateRaw(int64_t size) override {
      return allowed-- > 0 ? CpuDevice::AllocateRaw(size) : nullptr;
    }
    int allowed = 0;
  } device;
  int limit = 0;
  for (absl::Status status; !(status = CheckKnownRender(device)).ok(); device.allowed = ++limit) {
    ASSERT_TRUE(absl::IsResourceExhausted(status)) << status;
    ASSERT_EQ(device.memory_in_use(), 0);
  }
  EXPECT_GT(limit, 10);
}

}  // namespace
}  // namespace bitraster
