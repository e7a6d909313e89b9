#!/usr/bin/env bash
# Makes the sandbox a real node, with containerd, a kubelet and kube-proxy, and loads the image archives in its arguments.
# It runs in the sandbox's scratch directory. All that it mounts or changes is in the sandbox's own namespaces,
# but for the pods' cgroups, which hack/e2e removes.
set -euo pipefail
[[ -n ${KUBELET:-} && -f admin.conf ]] || { echo "node.sh runs only in a test's sandbox" >&2; exit 1; }
: "${NODE_NAME:=node}" "${NODE_ADDRESS:=10.77.0.1}" "${POD_RANGE:=10.244.0.0/24}" "${CLUSTER_DNS:=}"

if [ -z "${CGROUP_FS:-}" ]; then
  CGROUP_FS=$(stat --file-system --format %T /sys/fs/cgroup)
  export CGROUP_FS
  # With cgroup v2, a group that has processes cannot hand controllers down, so the node starts from an empty one.
  if [ "$CGROUP_FS" = cgroup2fs ]; then
    # A failure here must end the script, or what follows would change the caller's own group.
    group=$(mktemp --directory /sys/fs/cgroup/flotilla-node.XXXXXX)
    echo 0 >"$group/cgroup.procs"
  fi
  exec unshare --cgroup bash "$0" "$@"
fi

echo "$NODE_NAME" >/proc/sys/kernel/hostname
mount --make-rshared /
mount -t sysfs sysfs /sys
without_limits=false
if [ "$CGROUP_FS" = cgroup2fs ]; then
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  chmod 755 /sys/fs/cgroup
  mkdir /sys/fs/cgroup/daemons
  echo 0 >/sys/fs/cgroup/daemons/cgroup.procs
  read -ra controllers </sys/fs/cgroup/cgroup.controllers || true
  echo "${controllers[@]/#/+}" >/sys/fs/cgroup/cgroup.subtree_control
  # A host may keep some controllers to itself. No test needs a pod's limits to be enforced.
  [[ " ${controllers[*]} " == *" cpu "* && " ${controllers[*]} " == *" memory "* ]] || without_limits=true
else
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for controller in blkio cpu cpuacct cpuset devices freezer memory pids systemd; do
    mkdir "/sys/fs/cgroup/$controller"
    mount -t cgroup -o "${controller/systemd/none,name=systemd}" cgroup "/sys/fs/cgroup/$controller"
  done
fi
for directory in /run /var/lib /var/log; do
  mount -t tmpfs tmpfs "$directory"
done
# The kubelet sets these for the whole machine unless they already have its values, so it is shown private files.
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
  echo "${setting#*=}" >"/run/${setting//[\/=]/-}"
  mount --bind "/run/${setting//[\/=]/-}" "/proc/sys/${setting%=*}"
done
ip route add 10.96.0.0/16 dev lo

# The image for test pods, which also serves as every pod's pause container.
mkdir -p busybox/root/bin cni
cp "$(command -v busybox)" busybox/root/bin/
for applet in httpd sh sleep wget; do
  ln -s busybox "busybox/root/bin/$applet"
done
echo "hello from the model" >busybox/root/index.html
tar -C busybox/root -cf busybox/layer.tar .
layer=$(sha256sum <busybox/layer.tar)
cat >busybox/config.json <<JSON
{"os": "linux", "architecture": "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')",
 "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "1000000"]}, "rootfs": {"type": "layers", "diff_ids": ["sha256:${layer%% *}"]}}
JSON
echo '[{"Config": "config.json", "RepoTags": ["localhost/busybox:1"], "Layers": ["layer.tar"]}]' >busybox/manifest.json
tar -C busybox -cf busybox.tar manifest.json config.json layer.tar

cat >cni/10-pods.conflist <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
  "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "$POD_RANGE"}}]}
JSON
cat >containerd.toml <<TOML
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:1"
restrict_oom_score_adj = true
disable_apparmor = true
disable_cgroup = $without_limits
disable_hugetlb_controller = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni"}
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
# On a GPU node, NVIDIA's toolkit adds a runtime of this name.
containerd.runtimes.nvidia.runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.internal.v1.opt"]
path = "/run/containerd-opt"
TOML
cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
clusterDNS: [$CLUSTER_DNS]
clusterDomain: "${CLUSTER_DNS:+cluster.local}"
volumePluginDir: /run/volume-plugins
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%", imagefs.available: "0%", nodefs.inodesFree: "0%"}
YAML

containerd --config containerd.toml &>containerd.log &
for _ in {1..100}; do
  ctr version &>/dev/null && break
  sleep 0.2
done
for archive in busybox.tar "$@"; do
  ctr --namespace k8s.io images import "$archive"
done
# Masquerading makes a reply between two pods pass through the node, on a kernel that does not filter bridges too.
"$KUBE_PROXY" --kubeconfig admin.conf --masquerade-all --oom-score-adj 0 --conntrack-max-per-core 0 \
  --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 &>kube-proxy.log &
"$KUBELET" --config kubelet.yaml --kubeconfig admin.conf --node-ip "$NODE_ADDRESS" &>kubelet.log &
