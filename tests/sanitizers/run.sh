#!/usr/bin/env bash
# Builds the control plane with a sanitizer, runs its tests, and fails on any report.
# Usage: run.sh address|thread ORDINARY_TREE JOBS [PYTEST_ARGUMENT...]
set -euo pipefail
cd "$(dirname "$0")/../.."

kind=$1 ordinary=$2 jobs=$3
shift 3
tree=build/$kind
cmake --preset "$(basename "$ordinary")" -B "$tree" --log-level=WARNING -DMUSTER_SANITIZE="$kind" \
  -DMUSTER_BUILD_TRAINER=OFF "-DCMAKE_CXX_FLAGS_RELEASE=-Og -g1 -DNDEBUG"

if [[ $kind == address ]]; then
  mistakes=(address undefined)
  unit_tests=(agent_test cli_test common_test coordinator_test faults_test scheduler_test store_test)
  programs=(muster muster-agent muster-coordinator muster-supervisor)
  suites=(tests/e2e)
else
  mistakes=(thread)
  unit_tests=()
  programs=(muster-agent muster-coordinator)
  suites=(tests/e2e/test_{agent_faults,backup,exec,failover,files,following,hangs,health}.py
    tests/e2e/test_{many_files,object_store,overlap}.py
    tests/e2e/test_{ranks,restarts,retention,secrets,sharing,transfers,verdicts}.py)
fi
cmake --build "$tree" --parallel "$jobs" --target canary "${programs[@]}" "${unit_tests[@]}"
# The rest, such as the trainer, comes from the ordinary build.
for program in "$ordinary"/bin/*; do
  name=$(basename "$program")
  [[ " ${programs[*]} ${unit_tests[*]} " == *" $name "* ]] || ln -f "$program" "$tree/bin/$name"
done
ln -f "$ordinary"/tests/fakes/*.so.1 "$tree/tests/fakes/"

reports() { find "$tree/reports" -type f; }
for mistake in "${mistakes[@]}"; do
  rm -rf "$tree/reports" && mkdir "$tree/reports"
  "$tree/bin/canary" "$mistake" || true
  [[ -n $(reports) ]] || { echo "error: the $mistake sanitizer missed a planted mistake" && exit 1; }
done
rm -rf "$tree/reports" && mkdir -m 1777 "$tree/reports"

status=0
for name in "${unit_tests[@]}"; do
  ctest --test-dir "$tree" --output-on-failure --no-tests=error -R "^$name\$" || status=1
done
(($# > 0)) || set -- "${suites[@]}"
MUSTER_BUILD_DIR=$tree pytest -m "not slow" "$@" || status=1
if [[ -n $(reports) ]]; then
  reports | xargs head -n 60
  echo "error: the sanitizer left the reports above in $tree/reports"
  status=1
fi
exit "$status"
