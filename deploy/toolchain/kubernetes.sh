#!/usr/bin/env bash
# Fetches what tests/e2e/test_kubernetes.py runs on. Does nothing where that test cannot run.
# Usage: kubernetes.sh FOLDER
set -euo pipefail

folder=$1
here=$(dirname "$(readlink -f "$0")")
if [[ -e $folder/.installed ]] || ((EUID != 0)) || ! command -v apt-get >/dev/null; then exit; fi

mkdir -p "$folder"
# The last package holds buildah's settings. Unless named, it is left out where podman is installed.
"$here/debian.sh" "$folder/debian" buildah containerd containernetworking-plugins curl iptables runc \
  golang-github-containers-common
# No registry is needed: the images are built on these two.
"$here/debian.sh" "$folder/base" busybox-static libc6
"$here/install.sh" "$folder/conda" "$here/kubernetes.yml"
touch "$folder/.installed"
