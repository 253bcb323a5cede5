#!/usr/bin/env bash
# Runs pods under Wasm policy on this machine, and swaps the placement plugin by hash.
# Then it shows in the simulator what berth does on a busy GPU cluster.
# Usage: demo.sh BERTH_BINARY SPREAD_COMPONENT
set -euo pipefail

binary=$1
component=$2
examples=$(dirname "$0")/examples/local
history=$(dirname "$0")/examples/history
BERTH_DATA_DIR=$(mktemp -d)
export BERTH_DATA_DIR

say() { printf '\n# %s\n' "$*"; }

berth() {
  printf '$ berth %s\n' "$*" >&2
  "$binary" "$@"
}

# It says on standard error how long the pod waited, which is the point here.
explain() {
  berth simulate -f "$history" --estimate-starts --explain "$1" 2>&1
}

run_pod() {
  sed "s/name: train/name: $1/" "$examples/pod.yaml" | berth apply -f -
  for _ in $(seq 300); do
    if [ -n "$("$binary" logs "$1" 2>/dev/null)" ]; then break; fi
    sleep 0.1
  done
  berth logs "$1"
}

say "Start the daemon. It is told of two GPUs, so none is needed."
echo '$ berth serve --gpus 2 &'
"$binary" serve --gpus 2 2>"$BERTH_DATA_DIR/daemon.log" &
daemon=$!
trap 'kill "$daemon"; wait "$daemon"; rm -rf "$BERTH_DATA_DIR"' EXIT

say "Four policies: add a sidecar, size, validate, and pack."
berth apply -f "$examples/policies.yaml"

say "Two pods ask for a quarter of a GPU each. binpack puts them on one device."
run_pod first
run_pod second
berth logs second -c ship
berth explain second

say "Push another plugin, and name its hash in the policy. Nothing restarts."
hash=$(berth plugin push "$component")
echo "$hash"
berth apply -f - <<POLICY
apiVersion: berth.dev/v1
kind: ClusterPolicy
metadata: {name: placement}
spec:
  plugin: {sha256: "$hash"}
POLICY
berth get clusterpolicies

say "The same pod again. The new plugin spreads, so it gets the other device."
run_pod third
berth explain third
berth get pods

say "Stop the pods. The rest needs no daemon."
berth delete pods --all

say "A morning on two nodes of 8 GPUs. Two jobs take 6 GPUs of each, and then a gang wants all 16."
cat "$history/jobs.csv"

say "From the time limits, berth tells the gang when it will start, and holds the nodes from then."
explain gang-0

say "The small job ends before that, so it starts at once on the idle GPUs. The one that is too long must wait."
explain small
explain too-long

say "Before you change a policy, compare it on your history. This one puts short jobs first."
berth simulate -f "$history" --against short-first
