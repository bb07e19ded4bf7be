#!/usr/bin/env bash
# Installs the pinned toolchain into a folder, without root.
# Usage: install.sh PREFIX ENVIRONMENT_FILE...   (a later file overrides an earlier one's packages)
set -euo pipefail

prefix=$1
shift
here=$(dirname "$(readlink -f "$0")")

declare -A spec_by_name
pip_specs=()
while read -r name constraint; do
  if [[ $name == *==* ]]; then # An item under `pip:`, which replaces conda's package.
    pip_specs+=("$name")
    unset "spec_by_name[${name%%==*}]"
  elif [[ $name != pip: ]]; then
    spec_by_name[$name]="$name${constraint:+ $constraint}"
  fi
done < <(sed -s -n -e 's/ *#.*//' -e '/^dependencies:/,$s/^ *- *//p' "$@" | tr -d '\r')
specs=("${spec_by_name[@]}")

# Lets the CUDA packages install on a machine that has no driver, to compile there.
if [[ -v spec_by_name[cuda-version] ]]; then export CONDA_OVERRIDE_CUDA=12.9; fi

echo "Installing the toolchain into $prefix (once; a few minutes)" >&2
rm -rf "$prefix"
mkdir -p "$(dirname "$prefix")"

install_from_conda_forge() {
  for tool in micromamba mamba conda; do
    if command -v "$tool" >/dev/null; then
      # Beside the prefix, the package cache is writable and its files can be hard-linked.
      export CONDA_PKGS_DIRS=${CONDA_PKGS_DIRS:-$(dirname "$prefix")/packages}
      # --quiet would also hide why it failed.
      "$tool" create --yes --prefix "$prefix" --override-channels --channel conda-forge \
        "${specs[@]}" >"$prefix.log" 2>&1 && return
      tail -n 40 "$prefix.log" >&2
      exit 1
    fi
  done
  if ! command -v python3 >/dev/null; then
    echo "error: found neither python3 nor a conda tool; install one of them and run make again" >&2
    exit 1
  fi
  python3 "$here/install_with_rattler.py" "$prefix" "${specs[@]}"
}

install_from_conda_forge
if ((${#pip_specs[@]} > 0)); then
  # -I, or pip would count what the user has installed elsewhere as present.
  "$prefix/bin/python" -I -m pip install --quiet --root-user-action=ignore --only-binary=:all: \
    "${pip_specs[@]}"
fi
