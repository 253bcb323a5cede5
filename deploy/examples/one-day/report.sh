#!/bin/sh
# Prints what the Tasks before this one have reported.
set -eu

echo "$BERTH_PARENTS"
