#!/usr/bin/env bash
# Runs the experiment of Weng et al. with binpack on each pod list, over ten seeds.
# Usage: packing.sh BERTH_BINARY OPENB_FOLDER
set -euo pipefail

binary=$1
openb=$2

for list in "$openb"/openb_pod_list_*.csv; do
  began=$(date +%s.%N)
  for seed in $(seq 10); do
    "$binary" simulate -f "$openb/openb_node_list_gpu_node.csv" -f "$list" \
      --plugin binpack --fill-gpus 130 --seed "$seed" -o json | grep gpu_allocated_percent
  done | awk -v list="${list##*_}" -v began="$began" '
    { sum += $2; squares += $2 * $2 }
    END {
      "date +%s.%N" | getline ended
      mean = sum / NR
      printf "%-16s %.2f%% of GPUs, deviation %.2f, %.1f s a run\n",
        list, mean, sqrt((squares - NR * mean * mean) / (NR - 1)), (ended - began) / NR
    }'
done
