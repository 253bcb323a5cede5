#!/usr/bin/env bash
# Installs Kubernetes' own programs, Prometheus, cosign and Python's linters from conda-forge.
# Without them the cluster tests are skipped.
# Usage: install-tools.sh FOLDER
set -euo pipefail

packages=(kubernetes-server=1.34 kubernetes-client=1.34 kubernetes-helm etcd openssl prometheus coredns cosign=3 ruff mypy)
if [ -x "$1/bin/kube-apiserver" ] && [ -x "$1/bin/cosign" ]; then
  exit 0
fi
for installer in micromamba mamba conda; do
  if command -v "$installer" >/dev/null &&
    "$installer" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${packages[@]}"; then
    exit 0
  fi
done
echo "To run the cluster tests, install micromamba, or put these on PATH: ${packages[*]}" >&2
