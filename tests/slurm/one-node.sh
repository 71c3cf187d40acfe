#!/usr/bin/env bash
# Runs a command beside a one-node SLURM that has a private network and sees nothing outside it.
# Needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
set -euo pipefail
[[ ${PRIVATE_NETWORK:-} ]] || PRIVATE_NETWORK=1 exec unshare --net "$0" "$@"
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # SLURM resolves no address until there is a second one.

state=$(mktemp -d)
trap 'kill $(jobs -p); wait; rm -rf "$state"' EXIT
chmod 755 "$state"
export SLURM_CONF=$state/slurm.conf
cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
AuthInfo=socket=$state/munge
SlurmUser=root
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
KillWait=2
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000 State=UNKNOWN
PartitionName=small Nodes=ALL
CONF
mungekey --keyfile "$state/key"
munged --foreground --force --key-file "$state/key" --socket "$state/munge" \
    --pid-file "$state/munge.pid" --seed-file "$state/seed" 2> "$state/log" &
until [[ -S $state/munge ]]; do sleep 0.2; done
slurmctld -D 2>> "$state/log" &
slurmd -D 2>> "$state/log" &
for _ in {1..60}; do
    [[ $(sinfo --noheader --format=%t 2> /dev/null) == idle ]] && { "$@"; exit; }
    sleep 1
done
cat "$state/log"
exit 1
