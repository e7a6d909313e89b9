#!/bin/sh
# Passes once the driver is usable, and tells the validator which of its extras to expect.
set -eu
validations=/run/nvidia/validations

fail() {
  echo "$1" >&2
  exit 1
}

mkdir -p "$validations"
[ -e /sys/module/nvidia/refcnt ] || fail "the nvidia kernel module is not loaded"
if [ -e "$validations/.driver-daemons-status" ]; then
  [ "$(cat "$validations/.driver-daemons-status")" = Ready ] || fail "the driver's daemons are not ready"
fi
nvidia-smi || fail "nvidia-smi failed"

# Written aside and renamed, so that the validator never reads half of it.
draft="$validations/.driver-ctr-ready.$$"
printf '%s: %s\n' \
  GDRCOPY_ENABLED "${GDRCOPY_ENABLED:-false}" \
  GDS_ENABLED "${GDS_ENABLED:-false}" \
  GPU_DIRECT_RDMA_ENABLED "${GPU_DIRECT_RDMA_ENABLED:-false}" >"$draft"
mv "$draft" "$validations/.driver-ctr-ready"
