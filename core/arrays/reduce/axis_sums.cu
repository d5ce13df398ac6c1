#include "core/arrays/reduce/axis_sums.h"
#include "core/arrays/reduce/series.h"
#include "core/parallel/warps.h"

namespace bitraster {
namespace {

// All three ways to sum give the same bits. A Sum takes four launches, so it is left for the series
// that one thread or one warp would take too long over.
constexpr int kMaxThreadLength = 32;
constexpr int kMaxWarpLength = 2048;
constexpr int kResultsToFillGpu = 1 << 16;
constexpr int kResultsPerCpuThread = 8;

struct SumInThread {
  Series series;
  const float* values;
  float* sums;

  BR_HD void operator()(int64_t i) const {
    const float* first = values + series.starts(static_cast<int>(i));
    sums[i] = SumInAnyOrder(series.length, [&](int k) { return first[series.terms(k)]; });
  }
};

struct SumInWarp {
  Series series;
  const float* values;
  float* sums;

  BR_HD void operator()(int i) const {
    const float* first = values + series.starts(i);
    const uint32_t largest = ~LeastOfLanes([&](int lane) {
      uint32_t own = 0;
      for (int k = lane; k < series.length; k += kWarpSize)
        own = Max(own, SumExponent(first[series.terms(k)]));
      return ~own;
    });
    const int64_t total = SumOfLanes([&](int lane) {
      int64_t own = 0;
      for (int k = lane; k < series.length; k += kWarpSize)
        own += ToFixedPoint(first[series.terms(k)], largest);
      return own;
    });
    OneLane([&] { sums[i] = FromFixedPoint(total, largest); });
  }
};

struct SendParts {
  SeriesParts parts;
  const float* values;
  SumSlot slot;
  SumSink sink;

  BR_HD void operator()(int64_t thread) const {
    sink.AddSeries(slot, parts.ResultOf(thread), [&](const auto& take) {
      parts.ForEachTerm(thread, [&](int /*position*/, int place) { take(values[place]); });
    });
  }
};

void SendSeries(Device& device, const Series& series, const float* values, SumSlot slot,
                const SumSink& sink) {
  const SeriesParts parts(device, series);
  ParallelFor(device, "sum_axes", parts.thread_count(), SendParts{parts, values, slot, sink},
              SeriesParts::kPartLength);
}

bool SuitsThreads(const DeviceInfo& info, const Series& series) {
  if (series.length <= kMaxThreadLength) return true;
  if (info.is_gpu) return series.count >= kResultsToFillGpu && !series.is_contiguous();
  return series.length <= kMaxWarpLength ||
         (series.is_contiguous() && series.count >= kResultsPerCpuThread * info.processor_count);
}

}  // namespace

Tensor SumAxes(Device& device, const Tensor& values, const AxisSet& summed, Merges* merges) {
  const Series series = Series::Of(values.shape(), summed);
  const Shape shape = Select(values.shape(), summed, false);
  const float* terms = values.data<float>();
  if (merges == nullptr && SuitsThreads(device.info(), series)) {
    Tensor sums(device, {.shape = shape});
    ParallelFor(device, "sum_axes", series.count, SumInThread{series, terms, sums.data<float>()},
                Clamp<int64_t>(series.length, 1, kMaxWarpLength));
    return sums;
  }
  if (merges == nullptr && series.length <= kMaxWarpLength &&
      (series.is_contiguous() || values.count() <= kResultsToFillGpu)) {
    Tensor sums(device, {.shape = shape});
    ParallelForWarps(device, "sum_axes", series.count,
                     SumInWarp{series, terms, sums.data<float>()});
    return sums;
  }
  Sum sum(device);
  const SumSlot slot = sum.Reserve(series.count, {}, merges);
  sum.Run([&](const SumSink& sink) { SendSeries(device, series, terms, slot, sink); });
  return sum.Result(slot, shape);
}

Tensor SumToShape(Device& device, const Tensor& gradient, const Shape& shape, Merges* merges) {
  if (merges == nullptr && gradient.count() == ElementCount(shape)) return gradient.Reshaped(shape);
  return SumAxes(device, gradient, RepeatedAxes(shape, gradient.shape()), merges).Reshaped(shape);
}

int64_t PartialSums::parts_per_round() const {
  constexpr int64_t kMaxHeldCount = 1 << 24;
  return Min(parts, Max<int64_t>(kMaxHeldCount / Max<int64_t>(count * size, 1), 1));
}

int64_t PartialSums::scratch_size() const {
  if (parts <= 1) return 0;
  return count * size * (parts_per_round() * int64_t{sizeof(float)} + Sum::kSizePerElement);
}

Tensor PartialSums::Total(Device& device, const Shape& shape,
                          absl::FunctionRef<void(int, int, float*)> make, Merges* merges) const {
  if (count * size * parts == 0) return FullTensor(device, shape, 0);
  const AxisSet over_parts{false, true, false};
  const int64_t held = parts_per_round();
  const Tensor partials(device, {.shape = {count, held, size}});
  if (held == parts) {
    make(0, static_cast<int>(parts), partials.data<float>());
    return (parts == 1 && merges == nullptr ? partials
                                            : SumAxes(device, partials, over_parts, merges))
        .Reshaped(shape);
  }
  Sum sum(device);
  const SumSlot slot = sum.Reserve(count * size, {}, merges);
  sum.Run([&](const SumSink& sink) {
    for (int64_t first = 0; first < parts && device.ok(); first += held) {
      const int64_t made = Min(held, parts - first);
      make(static_cast<int>(first), static_cast<int>(made), partials.data<float>());
      SendSeries(device, Series::Of({count, made, size}, over_parts), partials.data<float>(), slot,
                 sink);
    }
  });
  return sum.Result(slot, shape);
}

}  // namespace bitraster
