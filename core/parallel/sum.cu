#include <algorithm>
#include <bit>

#include "core/parallel/loops.h"
#include "core/parallel/sum.h"

namespace bitraster {
namespace {

int CopyCount(const DeviceInfo& info, int64_t count) {
  if (info.is_gpu) {
    // Enough addresses to spread over the L2 cache, and still quick to clear and to add up.
    constexpr int64_t kSpread = 1 << 16;
    return static_cast<int>(std::bit_floor<uint64_t>(Clamp<int64_t>(kSpread / count, 1, 32)));
  }
  constexpr int64_t kMaxCopiedCount = 1 << 22;
  return count * info.processor_count <= kMaxCopiedCount ? info.processor_count : 1;
}

struct FinishFour {
  const uint32_t* exponents;
  const int64_t* totals;
  float* results;
  int64_t count;

  BR_HD void operator()(int64_t i) const {
    const uint4 e = reinterpret_cast<const uint4*>(exponents)[i];
    float4 result{};
    if ((e.x | e.y | e.z | e.w) != 0) {
      const longlong2 a = reinterpret_cast<const longlong2*>(totals)[2 * i];
      const longlong2 b = reinterpret_cast<const longlong2*>(totals)[2 * i + 1];
      result = {FromFixedPoint(a.x, e.x), FromFixedPoint(a.y, e.y), FromFixedPoint(b.x, e.z),
                FromFixedPoint(b.y, e.w)};
    }
    if (4 * i + 3 < count) {
      reinterpret_cast<float4*>(results)[i] = result;
      return;
    }
    results[4 * i] = result.x;
    if (4 * i + 1 < count) results[4 * i + 1] = result.y;
    if (4 * i + 2 < count) results[4 * i + 2] = result.z;
  }
};

struct FinishCopies {
  const uint32_t* exponents;
  const int64_t* totals;
  float* results;
  int64_t copy_stride;
  int copy_count;

  BR_HD void operator()(int64_t i) const {
    const uint32_t exponent = exponents[i];
    int64_t total = 0;
    if (exponent != 0) {
      for (int copy = 0; copy < copy_count; ++copy) total += totals[copy * copy_stride + i];
    }
    results[i] = FromFixedPoint(total, exponent);
  }
};

}  // namespace

SumSlot Sum::Reserve(int64_t element_count, const Tensor& destination, Merges* merges) {
  const SumSlot slot{count_};
  count_ += DivideRoundingUp(Max<int64_t>(element_count, 1), kAlignment) * kAlignment;
  if (merges != nullptr) {
    merges_ = merges;
    auto& ranges = shared_.ranges;
    if (ranges.empty() || ranges.back().first + ranges.back().count != slot.first)
      ranges.push_back({slot.first, 0});
    ranges.back().count = count_ - ranges.back().first;
  }
  if (destination.exists()) {
    spans_.push_back({slot.first, destination.count(), nullptr, destination});
  } else if (spans_.empty() || spans_.back().destination.exists()) {
    spans_.push_back({slot.first, count_ - slot.first});
  } else {
    spans_.back().count = count_ - spans_.back().first;
  }
  return slot;
}

void Sum::Run(absl::FunctionRef<void(const SumSink&)> send_terms) {
  if (count_ == 0) return;
  const int64_t count = count_;
  // The copies only save time, and no estimate counts them, so they are made only where there is
  // room.
  const bool has_one_sender = senders_ == Senders::kOneForEachDestination;
  const int wanted_copies = has_one_sender ? 1 : CopyCount(device_.info(), count);
  const int copy_count =
      device_.HasRoom(count * (kSizePerElement + wanted_copies * int64_t{sizeof(int64_t)}))
          ? wanted_copies
          : 1;
  constexpr int64_t kPadding = 2;  // A CombiningSink may read the exponents of a padded row.
  const Buffer<int64_t> memory =
      device_.AllocateFilled<int64_t>(copy_count * count + count / 2 + kPadding);
  if (!device_.ok()) return;
  int64_t* totals = memory.get();
  auto* exponents = reinterpret_cast<uint32_t*>(totals + copy_count * count);

  SumSink sink;
  sink.exponents_ = exponents;
  sink.copy_count_ = copy_count;
  sink.is_uncontended_ =
      !device_.info().is_gpu && (has_one_sender || device_.info().processor_count == 1);
  sink.copy_stride_ = count;
  send_terms(sink);
  if (merges_ != nullptr) {
    shared_ = {std::move(shared_.ranges), exponents, totals, copy_count, count};
    merges_->MergeExponents(shared_);
  }
  sink.totals_ = totals;
  send_terms(sink);
  if (merges_ != nullptr) merges_->MergeTotals(shared_);

  for (Span& span : spans_) {
    if (!span.destination.exists()) span.results = device_.Allocate<float>(span.count);
    float* results =
        span.destination.exists() ? span.destination.data<float>() : span.results.get();
    if (copy_count == 1) {
      ParallelFor(device_, "sum_finish", DivideRoundingUp<int64_t>(span.count, 4),
                  FinishFour{exponents + span.first, totals + span.first, results, span.count}, 4);
    } else {
      ParallelFor(
          device_, "sum_finish", span.count,
          FinishCopies{exponents + span.first, totals + span.first, results, count, copy_count});
    }
  }
}

Tensor Sum::Result(SumSlot slot, const Shape& shape) const {
  const auto after = std::ranges::upper_bound(spans_, slot.first, {}, &Span::first);
  if (after == spans_.begin()) return {{.shape = shape}, nullptr};
  const Span& span = *std::prev(after);
  if (span.destination.exists()) return span.destination;
  if (span.results == nullptr) return {{.shape = shape}, nullptr};
  return {{.shape = shape},
          Buffer<float>(span.results, span.results.get() + (slot.first - span.first))};
}

Tensor AddTensors(Device& device, const std::vector<Tensor>& tensors) {
  if (tensors.size() == 1) return tensors[0];
  Tensor result(device, tensors[0].type());
  float* sums = result.data<float>();
  if (tensors.size() == 2) {  // One addition commutes.
    const float* a = tensors[0].data<float>();
    const float* b = tensors[1].data<float>();
    ParallelFor(device, "add_tensors", result.count(),
                [=] BR_LAMBDA(int64_t i) { sums[i] = a[i] + b[i]; });
    return result;
  }
  std::vector<const float*> addresses;
  addresses.reserve(tensors.size());
  for (const Tensor& tensor : tensors) addresses.push_back(tensor.data<float>());
  const Buffer<const float*> table = device.AllocateCopy(addresses);
  const float* const* terms = table.get();
  const auto count = static_cast<int>(tensors.size());
  ParallelFor(device, "add_tensors", result.count(), [=] BR_LAMBDA(int64_t i) {
    sums[i] = SumInAnyOrder(count, [&](int k) { return terms[k][i]; });
  });
  return result;
}

Tensor FullTensor(Device& device, const Shape& shape, float value) {
  Tensor tensor(device, {.shape = shape});
  float* elements = tensor.data<float>();
  ParallelFor(device, "fill", tensor.count(), [=] BR_LAMBDA(int64_t i) { elements[i] = value; });
  return tensor;
}

}  // namespace bitraster
