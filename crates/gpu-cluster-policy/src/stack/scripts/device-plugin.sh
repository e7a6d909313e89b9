#!/bin/sh
# A preinstalled driver may bring these modules without the policy knowing of them.
is_loaded() {
  grep -q "^$1 " /proc/modules
}

if is_loaded gdrdrv; then
  export GDRCOPY_ENABLED="${GDRCOPY_ENABLED:-true}"
fi
if is_loaded nvidia_fs; then
  export GDS_ENABLED="${GDS_ENABLED:-true}" MOFED_ENABLED="${MOFED_ENABLED:-true}"
fi
exec nvidia-device-plugin
