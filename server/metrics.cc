#include "server/metrics.h"

#include "core/numerics/version.h"

namespace bitraster {
namespace {

using Buckets = prometheus::Histogram::BucketBoundaries;

}  // namespace

Metrics::Metrics(const DeviceInfo& device)
    : registry_(std::make_shared<prometheus::Registry>()),
      calls_(prometheus::BuildCounter()
                 .Name("bitraster_calls_total")
                 .Help("Finished calls.")
                 .Register(*registry_)),
      call_seconds_(prometheus::BuildHistogram()
                        .Name("bitraster_call_duration_seconds")
                        .Help("Time in the server for each call, failed ones included.")
                        .Register(*registry_)),
      kernel_seconds_(prometheus::BuildHistogram()
                          .Name("bitraster_kernel_duration_seconds")
                          .Help("Device time for each kernel launch, from a sample of the jobs.")
                          .Register(*registry_)),
      memory_(prometheus::BuildGauge()
                  .Name("bitraster_device_memory_bytes")
                  .Help("Device memory held between jobs.")
                  .Register(*registry_)
                  .Add({{"device", device.id}})) {
  prometheus::BuildGauge()
      .Name("bitraster_build_info")
      .Help("Always 1. The labels describe the server.")
      .Register(*registry_)
      .Add({{"version", BITRASTER_VERSION},
            {"numerics_version", std::to_string(kNumericsVersion)},
            {"device", device.id},
            {"device_name", device.name}})
      .Set(1);
}

void Metrics::RecordCall(const char* method, absl::StatusCode code, double seconds) {
  calls_.Add({{"method", method}, {"status", absl::StatusCodeToString(code)}}).Increment();
  call_seconds_.Add({{"method", method}}, Buckets{3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10})
      .Observe(seconds);
}

void Metrics::RecordKernels(const std::vector<KernelTime>& kernels) {
  for (const KernelTime& kernel : kernels) {
    kernel_seconds_.Add({{"kernel", kernel.name}}, Buckets{1e-5, 1e-4, 1e-3, 0.01, 0.1, 1})
        .Observe(kernel.seconds);
  }
}

}  // namespace bitraster
