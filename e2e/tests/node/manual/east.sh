#!/usr/bin/env bash
# Makes a whole cluster of the peer's API server whose kubeconfig is the argument: it adds a controller manager, a scheduler and
# a node. Run it in network, mount and UTS namespaces of its own. The two nodes route each other's pods, over one link.
set -euo pipefail
[[ -n ${FLOTILLA_SANDBOX_TOOLS:-} && -z $(ip -oneline address) ]] || { echo "east.sh needs a new network in a test's sandbox" >&2; exit 1; }
export NODE_ADDRESS=10.78.0.2 POD_RANGE=10.245.0.0/24

# The sandbox's first process is in the network of the other node.
ip link add west type veth peer name east netns 1
nsenter --target 1 --net ip -batch - <<IP
address add 10.78.0.1/30 dev east
link set east up
route add $POD_RANGE via $NODE_ADDRESS
IP
ip -batch - <<IP
link set lo up
address add $NODE_ADDRESS/30 dev west
link set west up
route add default via 10.78.0.1
IP

mkdir east
cp ca.crt east/
cp "$1" east/admin.conf
cd east
client=(--kubeconfig admin.conf --leader-elect=false --secure-port 0)
"$KUBE_CONTROLLER_MANAGER" "${client[@]}" --controllers deployment,replicaset,endpointslice,serviceaccount,root-ca-cert-publisher \
  --root-ca-file ca.crt &>kube-controller-manager.log &
"$KUBE_SCHEDULER" "${client[@]}" &>kube-scheduler.log &
exec bash "$(dirname "${BASH_SOURCE[0]}")/../node.sh"
