#!/bin/sh
# The init containers did the work. This one only keeps the pod, and so their result, in place.
echo "this node passed every validation"
while true; do
  sleep 86400
done
