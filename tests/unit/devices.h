// A fixture that runs each test on the CPU, and on the GPU wherever there is one.

#ifndef TESTS_UNIT_DEVICES_H_
#define TESTS_UNIT_DEVICES_H_

#include <gtest/gtest.h>

#include "core/device/device.h"

namespace bitraster {

class OnEachDevice : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    absl::StatusOr<std::unique_ptr<Device>> opened =
        OpenDevice(GetParam(), {.thread_count = 3, .memory_limit = 1 << 28});
    if (absl::IsNotFound(opened.status())) GTEST_SKIP() << "needs a GPU";
    ASSERT_TRUE(opened.ok()) << opened.status();
    device_ = *std::move(opened);
    device_->BeginJob();
  }

  std::unique_ptr<Device> device_;
};

}  // namespace bitraster

#endif  // TESTS_UNIT_DEVICES_H_
