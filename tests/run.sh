#!/usr/bin/env bash
# Runs the workspace's tests, and ends by saying which were skipped and why.
# Usage: run.sh [--quick] [TEST_RUNNER_FLAG...]
set -uo pipefail

# The end-to-end tests that --quick leaves out, by how their names begin.
left_out=(
  # They need an API server, a registry or a browser.
  cluster:: dashboard:: distribution:: drills:: registries::
  limits::a_cluster_ limits::a_large_answer manual::every_command manual::every_yaml openapi::a_
  # They need a local daemon. Modules in which only some tests start one are run whole.
  any_kind::a_local api:: crash:: defrag:: estimates::a_local arrays:: folders:: interactive:: kept_logs:: one_day:: pipelines:: renyi:: reservations::a_local processes:: reload:: rollout:: task_history:: task_roles:: usage:: visible_gpus::
  # They need a package index or Go, to build a new plugin project.
  authoring::a_new_ conformance::go_ conformance::python_in_ compatibility::projects::
  # They take a minute or more each, on a whole public trace.
  public_data::binpack_ public_data::every_openb_ public_data::every_training_ size::rightsize_beats_
)
if [ "${1:-}" = --quick ]; then
  shift
  names=$(cargo test --workspace --locked --test end_to_end -- --list) || exit
  # Whole names, since a crate's own tests may have a module of the same name.
  mapfile -t flags < <(grep -f <(printf '^%s\n' "${left_out[@]}") <<<"$names" | sed 's/\(.*\): test$/--skip=\1/')
  set -- --exact "${flags[@]}" "$@"
fi

log=$(mktemp)
trap 'rm -f "$log"' EXIT

# Many tests wait on timers, so one more than the cores keeps those busy.
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-$(($(nproc) + 1))}
# berth compiles plugins and runs shadows at a low priority. If all else is as low, they do not starve.
nice -n 19 cargo test --workspace --locked --no-fail-fast -- "$@" 2>&1 | tee "$log"
status=$?

# The runner counts a skipped test as passed. One that lacks several things is counted for the first.
reasons=$(grep -ao 'SKIPPED .*' "$log" | awk '!seen[$2]++' | cut -d' ' -f3-)
skipped=$(grep -c . <<<"$reasons")
total() {
  grep -a '^test result:' "$log" | grep -o "[0-9]* $1" | awk '{sum += $1} END {print sum + 0}'
}
echo
if [ "$status" -ne 0 ]; then
  echo "Why tests failed:"
  grep -a -A 4 "^thread '.*panicked at" "$log" | cut -c 1-400 | head -n 60
fi
if [ "$skipped" -gt 0 ]; then
  echo "Skipped; docs/testing.md says what each needs:"
  sort <<<"$reasons" | uniq -c | sort -rn
fi
echo "$(($(total passed) - skipped)) passed, $(total failed) failed, $skipped skipped"
exit "$status"
