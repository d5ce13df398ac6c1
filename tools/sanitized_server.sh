#!/usr/bin/env bash
# bitraster-server under compute-sanitizer. Point BITRASTER_SERVER at this file and run the tests;
# each server writes $SANITIZER_LOGS/TOOL-PID.log. SANITIZER_TOOL is memcheck by default.
tool=${SANITIZER_TOOL:-memcheck}
trap '' TERM # The server stops when its input closes, and the summary is written after that.
compute-sanitizer --tool "$tool" --log-file "${SANITIZER_LOGS:-.}/$tool-$$.log" bitraster-server "$@"
