#!/bin/sh
# Builds a module against the driver, so the driver's sources must be there and the driver loaded.
until [ -d /run/nvidia/driver/usr/src ] && grep -q '^nvidia' /proc/modules; do
  echo "waiting for the driver"
  sleep 10
done
exec "${installer:?}" install
