#!/bin/sh
# The toolkit restarts containerd, and some versions then kill a container that had only just started.
sleep 5
exec nvidia-toolkit
