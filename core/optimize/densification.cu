#include "core/numerics/hash.h"
#include "core/optimize/densification.h"
#include "core/parallel/loops.h"

namespace bitraster {
namespace {

struct CopySourceRows {
  const int32_t* sources;
  int row_size;
  const float* old_rows;
  float* rows;

  BR_HD void operator()(int64_t element) const {
    const auto i = static_cast<int>(element);
    const int source = sources[i / row_size];
    rows[i] = source < 0 ? 0 : old_rows[source * row_size + i % row_size];
  }
};

Tensor WithRows(Device& device, const Tensor& old, int count, const int32_t* sources) {
  if (!old.exists()) return old;
  Shape shape = old.shape();
  shape[0] = count;
  device.Fail(CheckShape(shape));
  Tensor taken(device, {.shape = shape});
  ParallelFor(
      device, "densify", taken.count(),
      CopySourceRows{sources, static_cast<int>(ElementCount({shape.begin() + 1, shape.end()})),
                     old.data<float>(), taken.data<float>()});
  return taken;
}

}  // namespace

uint64_t SeedOf(const Densification& settings, DensificationStream stream) {
  constexpr uint64_t kFirstStream = 0x64656e73696679;
  return Chain(kFirstStream + static_cast<uint64_t>(stream), settings.seed);
}

void TakeRows(Device& device, const Densification& settings, int count, const int32_t* sources,
              const int32_t* moment_sources, FitState& state) {
  for (const std::string& name : settings.Tensors()) {
    state.Resize(name, WithRows(device, state.tensors.at(name), count, sources));
    if (!state.moments.contains(name)) continue;
    Moments& moments = state.moments.at(name);
    moments = {WithRows(device, moments.first, count, moment_sources),
               WithRows(device, moments.second, count, moment_sources)};
  }
}

}  // namespace bitraster
