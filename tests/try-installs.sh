#!/usr/bin/env bash
# Tries the archive of `make dist`, and the last commit as cargo installs it from a local URL.
# Usage: try-installs.sh TARGET_FOLDER
set -euo pipefail

target=$(realpath "$1")
cd "$(dirname "$0")/.."
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
hidden=("$PWD" "${CARGO_HOME:-$HOME/.cargo}/git")

tar --extract --file "$target"/dist/berth-*.tar.gz --directory "$root" --strip-components 1
cargo install --locked --git "file://$PWD" --root "$root" --target-dir "$target" berth
for binary in "$root/berth" "$root/bin/berth"; do
  tests/main-job.sh "$binary" "$root/deploy/examples" "${hidden[@]}"
done
