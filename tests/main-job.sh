#!/usr/bin/env bash
# Runs the main job and makes a plugin with an installed berth. With root, the checkout is hidden meanwhile.
# Usage: main-job.sh BERTH_BINARY EXAMPLES_FOLDER [FOLDER_TO_HIDE]...
set -euo pipefail

if [ $# -gt 2 ] && [ "$(id -u)" = 0 ]; then
  # shellcheck disable=SC2016
  exec unshare --mount bash -c 'for folder in "${@:4}"; do mount -t tmpfs none "$folder"; done; exec bash -c "$1" try "$2" "$3"' \
    hide "$(cat "$0")" "$@"
fi
berth=$1
examples=$2
work=$(mktemp -d)
export BERTH_DATA_DIR=$work/data
cd "$work"

"$berth" simulate -f "$examples/cluster" --plugin binpack
"$berth" serve --gpus 2 2>daemon.log &
daemon=$!
trap 'kill "$daemon"; wait "$daemon"; rm -rf "$work"' EXIT
"$berth" apply -f "$examples/local/policies.yaml"
"$berth" plugin new zones
"$berth" plugin test zones
"$berth" plugin push zones
"$berth" apply -f zones/policy.yaml
"$berth" apply -f "$examples/local/pod.yaml"
until "$berth" explain train | grep 'is placed'; do sleep 0.2; done
"$berth" explain train | grep zones
"$berth" doctor
echo "It works."
