#!/bin/sh
# The vGPU manager is either ours or installed on the node.
validations=/run/nvidia/validations
until [ -f "$validations/vgpu-manager-ready" ] || [ -f "$validations/host-vgpu-manager-ready" ]; do
  echo "waiting for the vGPU manager to be validated"
  sleep 5
done
