#!/usr/bin/env bash
# Pushes a stand-in for each image of others that the manual's first steps pull. All are busybox, with a script for each program
# that the pods start. It runs in the sandbox's scratch directory.
set -euo pipefail

mkdir -p stand-in/{bin,www}
cp "$(command -v busybox)" stand-in/bin/
for applet in cat grep httpd mkdir mount mv rm sh sleep touch wget; do
  ln -s busybox "stand-in/bin/$applet"
done
echo "hello from the model" >stand-in/www/index.html
touch stand-in/www/{health,healthz}

# program SCRIPT NAME...
program() {
  local name
  for name in "${@:2}"; do
    printf '#!/bin/sh -e\n%s\n' "$1" >"stand-in/bin/$name"
    chmod +x "stand-in/bin/$name"
  done
}
# The model server listens on 8080, as both parts of Node Feature Discovery do, and the DCGM exporter on 9400.
program 'httpd -p 9400 -h /www; exec httpd -f -p 8080 -h /www' server nfd-master nfd-worker
program 'exec sleep 1000000' nvidia-toolkit nvidia-device-plugin gpu-feature-discovery
program : driver-manager nvidia-smi
program 'touch /run/nvidia/validations/driver-ready /run/nvidia/validations/toolkit-ready' nvidia-validator
# The driver's probe looks for the kernel module. This mount is seen only in the container.
program 'mount -t tmpfs tmpfs /sys/module; mkdir /sys/module/nvidia; touch /sys/module/nvidia/refcnt; exec sleep 1000000' nvidia-driver

buildah=(buildah --root "$PWD/stand-in-store" --runroot "$PWD/stand-in-run" --storage-driver vfs)
container=$("${buildah[@]}" from scratch)
"${buildah[@]}" copy --quiet "$container" stand-in /

# push USER NAME... The registry answers for every host, so a name has none.
push() {
  local name
  "${buildah[@]}" config --user "$1" --env PATH=/bin --cmd server "$container"
  "${buildah[@]}" commit --quiet "$container" stand-in
  for name in "${@:2}"; do
    "${buildah[@]}" push --quiet stand-in "docker://registry.example.com/$name"
  done
}
push 65534 classifier:1 nfd/node-feature-discovery:v0.19.0
push 0 library/busybox:latest nvidia/{driver:595.91.07-ubuntu24.04,gpu-operator:v26.7.0,k8s-device-plugin:v0.20.0} \
  nvidia/cloud-native/k8s-driver-manager:v0.12.0 nvidia/k8s/{container-toolkit:v1.20.0,dcgm-exporter:4.6.0-4.8.3-distroless}
