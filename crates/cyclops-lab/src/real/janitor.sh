#!/bin/sh
# Takes the folders of a lab's cgroups. When standard input closes, as it does however the lab's
# owner ends, this kills what runs in them and removes them.

read -r _
for cgroup in "$@"; do
    tries=300
    while [ -d "$cgroup" ]; do
        # The lab's first process is here, and takes its whole PID namespace with it.
        xargs --no-run-if-empty kill -s KILL <"$cgroup/cgroup.procs" 2>/dev/null
        problem=$(find "$cgroup" -depth -type d -exec rmdir {} + 2>&1) && break
        if [ $((tries -= 1)) = 0 ]; then
            echo "$problem" >&2
            exit 1
        fi
        sleep 0.1
    done
done
