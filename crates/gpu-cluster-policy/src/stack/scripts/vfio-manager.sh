#!/bin/sh
# The GPUs stay bound for as long as this container lives: its preStop hook releases them.
vfio-manage bind --all || exit
while true; do
  sleep 86400
done
