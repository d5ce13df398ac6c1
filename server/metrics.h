// What the server tells Prometheus. Every label has a fixed set of values.

#ifndef SERVER_METRICS_H_
#define SERVER_METRICS_H_

#include <prometheus/counter.h>
#include <prometheus/family.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <memory>

#include "core/device/device.h"

namespace bitraster {

// Thread-safe.
class Metrics {
 public:
  explicit Metrics(const DeviceInfo& device);

  const std::shared_ptr<prometheus::Registry>& registry() const { return registry_; }

  void RecordCall(const char* method, absl::StatusCode code, double seconds);
  void RecordKernels(const std::vector<KernelTime>& kernels);
  void SetMemoryInUse(int64_t size) { memory_.Set(static_cast<double>(size)); }

 private:
  std::shared_ptr<prometheus::Registry> registry_;
  prometheus::Family<prometheus::Counter>& calls_;
  prometheus::Family<prometheus::Histogram>& call_seconds_;
  prometheus::Family<prometheus::Histogram>& kernel_seconds_;
  prometheus::Gauge& memory_;
};

}  // namespace bitraster

#endif  // SERVER_METRICS_H_
