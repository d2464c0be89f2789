#!/usr/bin/env bash
# Run a command under MPICH on two hosts, which are network namespaces of this machine, joined by a veth pair.
#
#     scripts/two_hosts.sh 3 python -m pytest --with-mpi --device cpu
#
# The first host gets the larger half of the ranks. Both namespaces end with the script, and the machine's own network
# is left alone. It needs root, or a kernel that lets users make namespaces.
set -euo pipefail
first=192.0.2.1 second=192.0.2.2

case "${TWO_HOSTS:-}" in
"")
    if [[ $# -lt 2 || ! $1 =~ ^[0-9]+$ || $1 -lt 2 ]]; then
        echo "usage: $0 RANKS COMMAND..., with 2 or more ranks" >&2
        exit 2
    fi
    as_root=()
    [[ $EUID == 0 ]] || as_root=(--map-root-user)
    TWO_HOSTS=first exec unshare "${as_root[@]}" --net --uts --mount "$0" "$@"
    ;;
first) ;;
*) # mpiexec calls this script in place of ssh, with a host and a command. The variable names a process on that host.
    shift
    exec nsenter --target "$TWO_HOSTS" --net --uts --mount sh -c "$*"
    ;;
esac

ranks=$1
shift
unshare --net --uts --mount sleep infinity &
keeper=$!
trap 'kill $keeper; wait $keeper || true' EXIT
until [[ $(</proc/$keeper/comm) == sleep ]]; do sleep 0.01; done

# UCX lists the network's devices from /sys, so each host mounts its own.
set_up() {
    echo "hostname $1 && mount -t sysfs sysfs /sys && mount -t tmpfs tmpfs /dev/shm &&" \
        "ip link set lo up && ip address add $2/24 dev wire && ip link set wire up"
}
ip link add name wire type veth peer name wire netns $keeper
sh -c "$(set_up host-a $first)"
nsenter --target $keeper --net --uts --mount sh -c "$(set_up host-b $second)"
for host in $$ $keeper; do
    until [[ $(nsenter --target "$host" --net ip link show wire) == *"state UP"* ]]; do sleep 0.01; done
done

# Left to themselves, UCX and libfabric may find that the hosts share a kernel, and pass the network by.
status=0
TWO_HOSTS=$keeper UCX_TLS=tcp,self UCX_NET_DEVICES=wire FI_PROVIDER=tcp FI_TCP_IFACE=wire \
    mpiexec -launcher rsh -launcher-exec "$(realpath "$0")" -localhost $first \
    -hosts "$first:$(((ranks + 1) / 2)),$second:$((ranks / 2))" -n "$ranks" "$@" || status=$?
awk '$1 == "wire:" { printf "%.1f MB passed between the hosts\n", ($2 + $10) / 1e6 }' /proc/net/dev >&2
exit $status
