// What the server tells Prometheus. Every label has a fixed set of values.

#ifndef ENGINE_METRICS_H_
#define ENGINE_METRICS_H_

#include <prometheus/counter.h>
#include <prometheus/family.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <memory>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "core/device/device.h"

namespace bitraster {

// Thread-safe.
class Metrics {
 public:
  enum class Audit : uint8_t { kMatch, kMismatch, kSkipped };

  Metrics();

  const std::shared_ptr<prometheus::Registry>& registry() const { return registry_; }

  void AddDevice(const DeviceInfo& device);
  void RecordCall(const char* method, absl::StatusCode code, double seconds);
  void RecordQueueTime(double seconds) { queue_seconds_.Observe(seconds); }
  void RecordJob(const std::string& device, const JobReport& job, int64_t memory_in_use);
  void RecordCacheUse(int hits, int misses);
  void RecordAudit(Audit result);
  void SetOpen(int calls, int fits);
  void SetIdleCalls(int count) { idle_calls_.Set(count); }
  void SetHostMemory(int64_t size) { host_memory_.Set(static_cast<double>(size)); }
  void SetHostMemoryLimit(int64_t size) { host_memory_limit_.Set(static_cast<double>(size)); }

 private:
  template <typename Metric>
  using Family = prometheus::Family<Metric>;

  struct CallSeries {
    prometheus::Counter* count;
    prometheus::Histogram* seconds;
  };

  CallSeries SeriesOf(const char* method, absl::StatusCode code);

  std::shared_ptr<prometheus::Registry> registry_;
  Family<prometheus::Counter>& calls_;
  Family<prometheus::Histogram>& call_seconds_;
  prometheus::Histogram& queue_seconds_;
  Family<prometheus::Histogram>& kernel_seconds_;
  Family<prometheus::Counter>& moved_bytes_;
  Family<prometheus::Counter>& cache_lookups_;
  Family<prometheus::Counter>& audits_;
  prometheus::Gauge& open_calls_;
  prometheus::Gauge& open_fits_;
  prometheus::Gauge& idle_calls_;
  prometheus::Gauge& host_memory_;
  prometheus::Gauge& host_memory_limit_;
  Family<prometheus::Gauge>& memory_;
  Family<prometheus::Gauge>& memory_limit_;
  Family<prometheus::Gauge>& build_;

  // Finding a series by its labels takes a lock and several allocations, which is slow under
  // overload.
  absl::Mutex mutex_;
  absl::flat_hash_map<std::pair<const char*, absl::StatusCode>, CallSeries> call_series_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace bitraster

#endif  // ENGINE_METRICS_H_
