#!/usr/bin/env bash
# Runs pods under Wasm policy on this machine, and swaps the placement plugin by hash.
# Usage: demo.sh BERTH_BINARY SPREAD_COMPONENT
set -euo pipefail

binary=$1
component=$2
examples=$(dirname "$0")/examples/local
BERTH_DATA_DIR=$(mktemp -d)
export BERTH_DATA_DIR

say() { printf '\n# %s\n' "$*"; }

berth() {
  printf '$ berth %s\n' "$*" >&2
  "$binary" "$@"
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

say "Stop the pods, and then the daemon."
berth delete pods --all
