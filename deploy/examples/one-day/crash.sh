#!/bin/sh
# Rank 1 fails, while rank 0 waits for it.
set -eu

if [ "$BERTH_RANK" = 1 ]; then
  sleep 3
  echo "shard 1 is missing"
  exit 1
fi
echo "waiting for rank 1"
sleep 600
