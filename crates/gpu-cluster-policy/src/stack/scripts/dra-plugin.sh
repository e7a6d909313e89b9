#!/bin/sh
# The init container has left this file. Its KEY=value lines say where the driver is.
set -ae
# shellcheck source=/dev/null
. /run/nvidia/validations/driver-ready
set +a

# With this parameter at 0, NVIDIA's libraries make no device files in the container.
if [ "${MASK_NVIDIA_DRIVER_PARAMS:-}" = true ]; then
  sed 's/^ModifyDeviceFiles: 1$/ModifyDeviceFiles: 0/' /proc/driver/nvidia/params >/dev/shm/nvidia-params
  mount --bind /dev/shm/nvidia-params /proc/driver/nvidia/params
fi
exec "${program:?}" -v "$LOG_VERBOSITY"
