#!/bin/sh
# The validator writes this file once the driver works. Its KEY=value lines say where the driver is.
driver_ready=/run/nvidia/validations/driver-ready

until [ -f "$driver_ready" ]; do
  echo "waiting for $driver_ready"
  sleep 5
done

cat "$driver_ready"
set -a
# shellcheck source=/dev/null
. "$driver_ready"
set +a
