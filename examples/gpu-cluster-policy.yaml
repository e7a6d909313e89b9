# NVIDIA's GPU stack on every node where Node Feature Discovery has found an NVIDIA GPU.
apiVersion: nvidia.com/v1
kind: ClusterPolicy
metadata:
  name: cluster-policy
spec:
  operator: {}
  daemonsets: {}
  mig: {strategy: single}
  validator: {repository: nvcr.io/nvidia, image: gpu-operator, version: v26.7.0}
  driver:
    repository: nvcr.io/nvidia
    image: driver
    version: 595.91.07
    upgradePolicy: {autoUpgrade: true}
    manager: {repository: nvcr.io/nvidia/cloud-native, image: k8s-driver-manager, version: v0.12.0}
  toolkit: {repository: nvcr.io/nvidia/k8s, image: container-toolkit, version: v1.20.0}
  devicePlugin: {repository: nvcr.io/nvidia, image: k8s-device-plugin, version: v0.20.0}
  gfd: {repository: nvcr.io/nvidia, image: k8s-device-plugin, version: v0.20.0}
  migManager: {repository: nvcr.io/nvidia/cloud-native, image: k8s-mig-manager, version: v0.15.0}
  dcgm: {enabled: false}
  dcgmExporter:
    repository: nvcr.io/nvidia/k8s
    image: dcgm-exporter
    version: 4.6.0-4.8.3-distroless
    serviceMonitor: {enabled: true}
  nodeStatusExporter: {}
