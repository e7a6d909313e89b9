#!/bin/sh
# Only a driver that is installed on the node has clients there, which must stop while a GPU is repartitioned.
export WITH_SHUTDOWN_HOST_GPU_CLIENTS="$IS_HOST_DRIVER"
exec nvidia-mig-manager
