#!/bin/sh
# A machine's first process, in new network, mount, UTS, IPC, PID and cgroup namespaces. It starts in
# the machine's folder, which outlives a power cut. SIGTERM begins a shutdown.
set -eu
: "${NAME:?}" "${LINK:?}" "${ADDRESS:?}" "${PODS:?}" "${BRIDGE:?}" "${IMAGES:?}" "${DISKS:?}"

# Until /proc is mounted anew, process 1 there is the lab's.
lab=/proc/1/ns/net
ip link add eth0 type veth peer name "$LINK" netns $lab
nsenter --net=$lab ip -batch - <<END
link set $LINK master lab up
route replace $PODS via $ADDRESS
neighbour flush to $ADDRESS
END
ip -batch - <<END
link set lo up
link set eth0 up
address add $ADDRESS/16 dev eth0
route add default via $BRIDGE
END

hierarchies=$(grep -E '^[^ ]+ [^ ]+ cgroup2? ' /proc/self/mounts)
mount -t proc proc /proc
echo "$NAME" >/proc/sys/kernel/hostname
echo 1 >/proc/sys/net/ipv4/ip_forward
for link in all default eth0; do
    echo 0 >/proc/sys/net/ipv4/conf/$link/rp_filter
done
# A connection that went to a dead pod is remembered for two minutes by default, and a later one
# that happens to have the same source port would follow it.
echo 2 >/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_syn_sent

mount -t tmpfs tmpfs /run
export XDG_RUNTIME_DIR=/run

# A kubelet changes some settings of the kernel. It gets copies of those, and can write no other
# outside this network namespace.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    cat /proc/sys/$setting >"/run/${setting##*/}"
    mount --bind "/run/${setting##*/}" /proc/sys/$setting
done
cat /proc/sys/kernel/random/uuid >/run/boot_id
mount --bind /run/boot_id /proc/sys/kernel/random/boot_id

# Mounted in this cgroup namespace, each hierarchy begins at the machine's own cgroup.
mount -t sysfs -o ro sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
echo "$hierarchies" | while read -r _ point type options _; do
    mkdir -p "$point"
    mount -t "$type" -o "$options" "$type" "$point"
done

mkdir -p lib log
mount --bind lib /var/lib
mount --bind log /var/log
mkdir -p /var/lib/disks
mount --bind "$DISKS" /var/lib/disks
mount -o remount,bind,ro /
mount --make-rshared /

containerd --config containerd.toml >>containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.05; done
if [ ! -e has-images ]; then
    for image in "$IMAGES"/*; do
        ctr --namespace k8s.io images import "$image"
    done
    touch has-images
fi
kubelet --config=kubelet.json --kubeconfig=../kubeconfig "$@" >>kubelet.log 2>&1 &
kubelet=$!
kube-proxy --config=kube-proxy.json >>kube-proxy.log 2>&1 &

# As under systemd, the kubelet stops first and the containers run until the power goes.
trap 'kill $kubelet' TERM
while :; do wait || true; done
