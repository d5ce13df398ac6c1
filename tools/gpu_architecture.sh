#!/usr/bin/env bash
# Prints the architecture to build for: that of this machine's first GPU, or an H100's if it has none.
set -u
oldest=70 newest=121  # What the code and the toolchain's nvcc allow.

found=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
  grep -Em1 '^[0-9]+\.[0-9]$' | tr -d .)
if [ -z "$found" ]; then
  echo 90
elif [ "$found" -lt $oldest ]; then
  echo "This GPU is sm_$found, and Bitraster needs sm_$oldest or later, so it will use the CPU." >&2
  echo $oldest
elif [ "$found" -gt $newest ]; then
  echo 120-virtual  # The driver compiles this for its GPU.
else
  echo "$found"
fi
