// Fuzzes restoring a checkpoint into a small fit, which then takes a step and saves another.
//
// An input is tried as it is, and again with its length and its checksum mended.

#include <cstring>

#include "absl/crc/crc32c.h"
#include "core/losses/settings.h"
#include "core/optimize/fit.h"
#include "core/parallel/sum.h"

namespace bitraster {
namespace {

Resources ResourcesOf(Device& device) {
  return {[&](const TensorMap& inputs, Cut cut) {
    std::vector<ListedOperator> operators;
    operators.push_back({"l2", MakeOperator(DifferenceLossSettings{.comparison = {"x", "y", "mask"},
                                                                   .total = "loss"})});
    return Plan::Create(device, inputs, std::move(operators), cut);
  }};
}

Fit SmallFit(Device& device) {
  const Tensor ones = FullTensor(device, {2, 3}, 1);
  const Problem problem{
      .losses = {{"loss"}},
      .groups = {{.tensors = {"x"}, .learning_rate = 0.1f, .schedule = {2, 9, Decay::kCosine}},
                 {.tensors = {"y"}, .optimizer = ParameterGroup::Optimizer::kSgd}},
      .batch = {{"x", "y", "mask"}, 1}};
  return *Fit::Create(device, problem,
                      {{"x", FullTensor(device, {2, 3}, 0)}, {"y", ones}, {"mask", ones}},
                      ResourcesOf(device), {{"operators", "l2"}});
}

Device& BeginJob() {
  static Device* const device = OpenCpuDevice({.thread_count = 1}).release();
  device->BeginJob();
  return *device;
}

void Resume(std::string_view bytes) {
  Device& device = BeginJob();
  Fit fit = SmallFit(device);
  if (!fit.Restore(device, bytes, ResourcesOf(device)).ok()) return;
  if (!SmallFit(device).Restore(device, fit.Save(device), ResourcesOf(device)).ok()) std::abort();
  if (absl::IsInternal(fit.Advance(device, 2, {}, ResourcesOf(device)).status)) std::abort();
}

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

// Now and then it starts again from a good checkpoint, of either format.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  if (seed % 64 == 0) {
    Device& device = BeginJob();
    const Tensor larger = FullTensor(device, {3, 3}, 1);
    const TensorMap resized{{"x", larger}, {"y", larger}, {"mask", larger}};
    const Fit fit = *SmallFit(device).Resized(device, seed % 128 == 0 ? resized : TensorMap(), {},
                                              ResourcesOf(device));
    size = fit.Save(device).copy(reinterpret_cast<char*>(data), max_size);
  }
  return LLVMFuzzerMutate(data, size, max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string bytes(reinterpret_cast<const char*>(data), size);
  Resume(bytes);
  constexpr size_t kLengthOffset = 16;
  if (size < kLengthOffset + sizeof(size) + sizeof(uint32_t)) return 0;
  std::memcpy(&bytes[kLengthOffset], &size, sizeof(size));
  const size_t body_size = size - sizeof(uint32_t);
  const auto checksum = static_cast<uint32_t>(absl::ComputeCrc32c({bytes.data(), body_size}));
  std::memcpy(&bytes[body_size], &checksum, sizeof(checksum));
  Resume(bytes);
  return 0;
}

}  // namespace bitraster
