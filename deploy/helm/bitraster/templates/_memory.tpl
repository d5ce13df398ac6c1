{{/* A Kubernetes quantity of bytes, in whole MiB. It is 0 for anything else. */}}
{{- define "bitraster.mebibytes" -}}
{{- $units := dict "" 1 "m" 1e-3 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 }}
{{- $number := regexFind "^[+]?[0-9.]+([eE][-+]?[0-9]+)?" (toString .) }}
{{- $unit := get $units (trimPrefix $number (toString .)) }}
{{- div (mulf (float64 $number) (float64 $unit) | int64) 1048576 }}
{{- end }}

{{/*
The flags that keep the server within the container's memory limit, as a JSON list. The terms are
the rows of "Host memory" in docs/limits.md, in MiB.

The server's defaults are shares of the same limit, but their sum can exceed it when the limit is
small or the GPUs are many. These flags equal those shares where they fit, and are lower elsewhere.
*/}}
{{- define "bitraster.memoryFlags" -}}
{{- $flags := list }}
{{- with include "bitraster.mebibytes" ((.Values.resources).limits).memory | int }}
  {{- $limit := . }}
  {{- $gpus := int $.Values.gpus }}
  {{- /* With less the server could do no work, and 0 would mean its default. */}}
  {{- $least := 16 }}
  {{- $program := max 64 (mul $gpus 256) }}
  {{- $pinned := mul $gpus (min 512 (div $limit 16)) }}
  {{- $available := sub $limit (add $program $pinned) }}
  {{- $leastQuota := min 512 (div $limit 4) }}

  {{- /* Kept blocks add a quarter to the calls' memory, and gRPC adds a half or $leastQuota. */}}
  {{- $fitting := min (div (mul $available 4) 7) (div (mul (sub $available $leastQuota) 4) 5) }}
  {{- $calls := max $least (min (div $limit 4) $fitting) }}
  {{- $flags = append $flags (print "--host_memory_mb=" $calls) }}

  {{- /* On a GPU the next flag limits the GPU's own memory, and extraFlags may name one. */}}
  {{- if not (or $gpus (regexMatch `"--?device\b` (toJson $.Values.extraFlags))) }}
    {{- $taken := add $calls (max (div $calls 2) $leastQuota) (min (div $calls 4) 1024) }}
    {{- $device := max $least (min (div $limit 2) (sub $available $taken)) }}
    {{- $flags = append $flags (print "--memory_limit_mb=" $device) }}
  {{- end }}
{{- end }}
{{- toJson $flags }}
{{- end }}
