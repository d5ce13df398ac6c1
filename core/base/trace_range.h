// Named ranges for profilers such as Nsight Systems, through NVTX.

#ifndef CORE_BASE_TRACE_RANGE_H_
#define CORE_BASE_TRACE_RANGE_H_

namespace bitraster {

// Marks the time until it is destroyed, in the NVTX domain "bitraster". Ranges nest within a
// thread. Without a profiler, one costs a few nanoseconds.
class TraceRange {
 public:
  explicit TraceRange(const char* name);
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange();
};

}  // namespace bitraster

#endif  // CORE_BASE_TRACE_RANGE_H_
