groups:
  - name: bitraster
    rules:
      - alert: BitrasterAuditMismatch
        # Not increase(), which misses a mismatch that comes before a server's first scrape.
        expr: max_over_time(bitraster_audits_total{result="mismatch"}[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gave two results for one request. Take it out of service."
      - alert: BitrasterDown
        # In a cluster the job may have any name, so a server is also known by its past metrics.
        expr: >
          up{job="bitraster"} == 0
          or (up == 0 and on (job, instance) last_over_time(bitraster_build_info[1d]))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: BitrasterMixedNumericsVersions
        expr: count(count by (numerics_version) (bitraster_build_info)) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Replicas give different bits for one request.
      - alert: BitrasterCallsFail
        expr: >
          sum by (instance) (rate(bitraster_calls_total{status=~"RESOURCE_EXHAUSTED|UNAVAILABLE|INTERNAL|DEADLINE_EXCEEDED"}[5m]))
          / sum by (instance) (rate(bitraster_calls_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses or fails over 5% of its calls."
      - alert: BitrasterQueueIsSlow
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(bitraster_queue_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Jobs wait over a second on {{ $labels.instance }}. Add replicas."
      - alert: BitrasterMemoryIsNearlyFull
        # The gauge is read after each job, so on an idle server it still counts a fit that has closed.
        expr: >
          bitraster_device_memory_bytes / bitraster_device_memory_limit_bytes > 0.9
          and on (job, instance) (bitraster_open_fits + bitraster_open_calls > 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Open fits and cached tensors fill {{ $labels.device }} on {{ $labels.instance }}."
      - alert: BitrasterHostMemoryIsNearlyFull
        expr: bitraster_host_memory_bytes / bitraster_host_memory_limit_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls on {{ $labels.instance }} wait for the host's memory. Raise --host_memory_mb, or the pod's memory limit."
