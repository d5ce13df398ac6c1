#include "engine/metrics.h"

#include "core/numerics/version.h"

namespace bitraster {
namespace {

using Buckets = prometheus::Histogram::BucketBoundaries;
using prometheus::BuildCounter;
using prometheus::BuildGauge;
using prometheus::BuildHistogram;

constexpr const char* kAuditResults[] = {"match", "mismatch", "skipped"};

Buckets CallBuckets() { return {3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10}; }

template <typename Builder>
auto& Define(prometheus::Registry& registry, Builder builder, const std::string& name,
             const char* help) {
  return builder.Name("bitraster_" + name).Help(help).Register(registry);
}

}  // namespace

Metrics::Metrics()
    : registry_(std::make_shared<prometheus::Registry>()),
      calls_(Define(*registry_, BuildCounter(), "calls_total", "Finished calls.")),
      call_seconds_(Define(*registry_, BuildHistogram(), "call_duration_seconds",
                           "Time in the server for each call, failed ones included.")),
      queue_seconds_(Define(*registry_, BuildHistogram(), "queue_duration_seconds",
                            "Time that each job waited for its device.")
                         .Add({}, CallBuckets())),
      kernel_seconds_(Define(*registry_, BuildHistogram(), "kernel_duration_seconds",
                             "Device time for each launch, from a sample of the jobs.")),
      moved_bytes_(Define(*registry_, BuildCounter(), "moved_bytes_total",
                          "Bytes copied to and from the devices.")),
      cache_lookups_(Define(*registry_, BuildCounter(), "cache_lookups_total",
                            "Tensors with a digest, by whether they were cached.")),
      audits_(Define(*registry_, BuildCounter(), "audits_total",
                     "Calls that were chosen to run again, by the result.")),
      open_calls_(Define(*registry_, BuildGauge(), "open_calls",
                         "Calls in progress or waiting, fits apart.")
                      .Add({})),
      open_fits_(Define(*registry_, BuildGauge(), "open_fits", "Optimize streams.").Add({})),
      idle_calls_(Define(*registry_, BuildGauge(), "idle_calls",
                         "Calls that wait for a first message, or for their response to be read.")
                      .Add({})),
      host_memory_(Define(*registry_, BuildGauge(), "host_memory_bytes",
                          "Host memory that calls hold for their requests and results.")
                       .Add({})),
      host_memory_limit_(Define(*registry_, BuildGauge(), "host_memory_limit_bytes",
                                "The most host memory that calls may hold.")
                             .Add({})),
      memory_(Define(*registry_, BuildGauge(), "device_memory_bytes",
                     "Device memory in use after the last job.")),
      memory_limit_(Define(*registry_, BuildGauge(), "device_memory_limit_bytes",
                           "The most device memory that the server takes.")),
      build_(Define(*registry_, BuildGauge(), "build_info",
                    "Always 1, for each device. The labels describe the server.")) {
  // An alert on a counter's increase needs it to exist before its first event.
  for (const char* result : kAuditResults) audits_.Add({{"result", result}});
}

void Metrics::AddDevice(const DeviceInfo& device) {
  build_
      .Add({{"version", BITRASTER_VERSION},
            {"numerics_version", std::to_string(kNumericsVersion)},
            {"device", device.id},
            {"device_name", device.name}})
      .Set(1);
  memory_limit_.Add({{"device", device.id}}).Set(static_cast<double>(device.memory_limit));
}

Metrics::CallSeries Metrics::SeriesOf(const char* method, absl::StatusCode code) {
  {
    const absl::ReaderMutexLock lock(mutex_);
    if (const auto found = call_series_.find({method, code}); found != call_series_.end())
      return found->second;
  }
  const absl::MutexLock lock(mutex_);
  return call_series_[{method, code}] = {
             &calls_.Add({{"method", method}, {"status", absl::StatusCodeToString(code)}}),
             &call_seconds_.Add({{"method", method}}, CallBuckets())};
}

void Metrics::RecordCall(const char* method, absl::StatusCode code, double seconds) {
  const CallSeries series = SeriesOf(method, code);
  series.count->Increment();
  series.seconds->Observe(seconds);
}

void Metrics::RecordJob(const std::string& device, const JobReport& job, int64_t memory_in_use) {
  memory_.Add({{"device", device}}).Set(static_cast<double>(memory_in_use));
  moved_bytes_.Add({{"direction", "to_device"}}).Increment(static_cast<double>(job.uploaded_size));
  moved_bytes_.Add({{"direction", "from_device"}})
      .Increment(static_cast<double>(job.downloaded_size));
  for (const KernelTime& kernel : job.kernels) {
    kernel_seconds_.Add({{"kernel", kernel.name}}, Buckets{1e-5, 1e-4, 1e-3, 0.01, 0.1, 1})
        .Observe(kernel.seconds);
  }
}

void Metrics::RecordCacheUse(int hits, int misses) {
  cache_lookups_.Add({{"result", "hit"}}).Increment(hits);
  cache_lookups_.Add({{"result", "miss"}}).Increment(misses);
}

void Metrics::RecordAudit(Audit result) {
  audits_.Add({{"result", kAuditResults[static_cast<int>(result)]}}).Increment();
}

void Metrics::SetOpen(int calls, int fits) {
  open_calls_.Set(calls);
  open_fits_.Set(fits);
}

}  // namespace bitraster
