#!/usr/bin/env bash
# Installs from PyPI the frameworks that the slow tests use beside the toolchain's own.
# Usage: frameworks.sh FOLDER   (leaves FOLDER/{trl,transformers4}/site-packages, for PYTHONPATH)
set -euo pipefail

folder=$1
if [[ -e $folder/.installed ]]; then exit; fi

# By that folder's name, dill and the hook tell installed code from a script's own.
install() { python -m pip install --quiet --upgrade --target "$folder/$1/site-packages" "${@:2}"; }
# Without their dependencies, which would bring a second torch.
install trl 'datasets>=4,<6' 'huggingface_hub<2'
install trl --no-deps 'trl>=1.10,<2'
install transformers4 requests
install transformers4 --no-deps 'transformers==4.57.*' 'huggingface_hub<1' 'tokenizers==0.22.*'
touch "$folder/.installed"
