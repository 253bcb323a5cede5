#!/bin/sh
# Fits a line through the points of data/points.txt by gradient descent, and reports the loss.
# Usage: train.sh [--rate=NUMBER] [--steps=COUNT]
set -eu

rate=0.01
steps=20
for argument in "$@"; do
  case $argument in
  --rate=*) rate=${argument#*=} ;;
  --steps=*) steps=${argument#*=} ;;
  *)
    echo "unknown argument $argument" >&2
    exit 2
    ;;
  esac
done

echo "training at rate $rate for $steps steps"
awk -v rate="$rate" -v steps="$steps" -f src/descend.awk data/points.txt >"$BERTH_RESULT_FILE"
