#!/usr/bin/env bash
# Runs the benchmarks, all or those named, and goes on past one that misses a target.
# Usage: [TRACES=FOLDER] run.sh BUILD_TREE [NAME...]
set -uo pipefail
cd "$(dirname "$0")/.." || exit

tree=$1
shift
all=(peers control_plane fleet_scale dashboard files transfer snapshots output recovery rank_failure
  buckets object_store next_attempt goodput failover confinement python_hook trainer trainer_memory
  scheduler_scale growth ${TRACES:+scheduling_traces} soak)
(($# > 0)) || set -- "${all[@]}"

missed=()
for name in "$@"; do
  if [[ " ${all[*]} " != *" $name "* ]]; then
    echo "error: there is no benchmark $name; choose from: ${all[*]}" >&2 && exit 2
  fi
  echo "== $name"
  case $name in
    peers) bench/peers/run.sh "$tree" .deps/peers ;;
    dashboard) python bench/dashboard.py "$tree" .deps/web ;;
    scheduler_scale) "$tree/bin/scheduler_scale" ;;
    scheduling_traces) python bench/scheduling_traces.py "$tree/bin/muster-simulate" "$TRACES" ;;
    *) python "bench/$name.py" "$tree" ;;
  esac || missed+=("$name")
done
if ((${#missed[@]} > 0)); then
  echo "these missed a target or failed: ${missed[*]}" >&2 && exit 1
fi
