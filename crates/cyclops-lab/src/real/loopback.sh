#!/bin/sh
# The CNI plug-in that containerd runs first for each pod. It also makes the cloud's port on the
# pod's loopback lead to the lab's cloud, so that AWS code is never given any other address.
set -eu
: "${CNI_PLUGINS:?}" "${BRIDGE:?}" "${CLOUD_PORT:?}"

if [ "${CNI_COMMAND:-}" = ADD ]; then
    nsenter --net="$CNI_NETNS" sh -c 'echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet; nft -f -' <<END
table ip cloud {
    chain output {
        type nat hook output priority -100
        ip daddr 127.0.0.1 tcp dport $CLOUD_PORT dnat to $BRIDGE
    }
    chain postrouting {
        type nat hook postrouting priority 100
        ip saddr 127.0.0.1 ip daddr $BRIDGE masquerade
    }
}
END
fi
exec "$CNI_PLUGINS/loopback"
