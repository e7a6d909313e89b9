#!/bin/sh
while [ ! -f /run/nvidia/validations/toolkit-ready ]; do
  echo "waiting for the container toolkit to be validated"
  sleep 5
done
