#!/bin/sh
# The validator first writes down what the node is for. Only on a node for this workload is there more to wait for.
validations=/run/nvidia/validations

await() {
  while [ ! -f "$validations/$1" ]; do
    echo "waiting for $validations/$1"
    sleep 5
  done
}

await workload-type
if [ "$(cat "$validations/workload-type")" = "${workload:?}" ]; then
  await "${result:?}"
fi
