#!/bin/sh
# Counts the points, and reports how many there are.
set -eu

awk 'END { printf "{\"points\": %d}\n", NR }' data/points.txt >"$BERTH_RESULT_FILE"
