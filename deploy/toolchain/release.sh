#!/usr/bin/env bash
# Builds the control plane of a released commit from git history, for the upgrade tests.
# Usage: release.sh COMMIT FOLDER DEPS JOBS   (leaves the programs in FOLDER/build/cpu/bin)
set -euo pipefail

commit=$1 folder=$2 deps=$3 jobs=$4
if [[ -e $folder/.built ]]; then exit; fi
if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
  echo "warning: this clone lacks commit $commit, so the upgrade tests will be skipped" >&2
  exit
fi

mkdir -p "$folder/.deps"
git archive "$commit" | tar -x -C "$folder"
ln -sfn "$deps" "$folder/.deps/cpu"
cd "$folder"
cmake --preset cpu -DMUSTER_BUILD_TRAINER=OFF -DCMAKE_CXX_FLAGS_RELEASE='-O0 -DNDEBUG' >/dev/null
cmake --build build/cpu --parallel "$jobs" --target muster muster-coordinator muster-agent \
  muster-marker muster-supervisor muster-survey
touch .built
