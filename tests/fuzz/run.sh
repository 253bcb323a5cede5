#!/usr/bin/env bash
# Fuzzes each target for a while, from examples. It needs cargo-fuzz, and no nightly Rust.
# Usage: run.sh TARGET_FOLDER SECONDS
set -euo pipefail

work=$(realpath -m "$1")/fuzz
cd "$(dirname "$0")/../.."
for source in tests/fuzz/*.rs; do
  name=$(basename "$source" .rs)
  mkdir -p "$work/corpus/$name"
  if [ -f "tests/fuzz/$name.seeds" ]; then
    split --lines=1 "tests/fuzz/$name.seeds" "$work/corpus/$name/seed-"
    truncate --size=-1 "$work/corpus/$name"/seed-*
  fi
done
find deploy/examples -name '*.yaml' -exec cp {} "$work/corpus/files" ';' -o -name '*.csv' -exec cp {} "$work/corpus/files" ';'
# Each YAML block of the manual is a seed, and so are a page's blocks together.
awk -v into="$work/corpus/objects/" '
  /^```yaml/ {page = FILENAME; gsub("/", "-", page); block = page "-" FNR; print "---" > (into page); next}
  /^```/ {close(into block); block = ""}
  block {print > (into block); print > (into page)}' docs/*.md
folders=(deploy/examples tests/end_to_end)
if [ -d "${BERTH_TEST_DATA:-}" ]; then
  folders+=("$BERTH_TEST_DATA"/{dra,manifests,operators})
fi
find "${folders[@]}" -name '*.yaml' -size -16k -exec cp {} "$work/corpus/objects" ';'
for corpus in "$work"/corpus/*; do
  cargo fuzz run --dev --sanitizer none --fuzz-dir tests/fuzz --target-dir "$work" "$(basename "$corpus")" "$corpus" -- \
    -max_total_time="$2" -timeout=10 -artifact_prefix="$work/" -verbosity=0 -print_final_stats=1
done
