#!/usr/bin/env bash
# Installs what the tests and the linters need and Debian lacks. Without these, some tests are skipped.
# Usage: install-tools.sh FOLDER
set -euo pipefail

packages=(kubernetes-server=1.34 kubernetes-client=1.34 kubernetes-helm etcd openssl prometheus coredns cosign=3 oras ruff mypy go-nocgo seaweedfs)
for installer in micromamba mamba conda; do
  if [ ! -x "$1/bin/cosign" ] && command -v "$installer" >/dev/null; then
    "$installer" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${packages[@]}" || true
  fi
  # A folder that an older checkout has filled lacks these.
  if [ -x "$1/bin/cosign" ] && [ ! -x "$1/bin/weed" ] && command -v "$installer" >/dev/null; then
    "$installer" install --yes --quiet --prefix "$1" --override-channels --channel conda-forge oras go-nocgo seaweedfs || true
  fi
done
if [ ! -x "$1/bin/cosign" ]; then
  echo "To run the cluster tests, install micromamba, or put these on PATH: ${packages[*]}" >&2
  exit 0
fi
if [ ! -x "$1/bin/schemathesis" ]; then
  "$1/bin/python" -m pip install --quiet 'schemathesis==4.32.5'
fi
if ! "$1/bin/python" -c 'import grpc' 2>/dev/null; then
  "$1/bin/python" -m pip install --quiet 'grpcio>=1.60,<2'
fi
# It pins packages that the others need newer, so it has an environment of its own.
if [ ! -x "$1/bin/dp-accounting-python" ]; then
  "$1/bin/python" -m venv "$1/dp-accounting"
  "$1/dp-accounting/bin/pip" install --quiet 'dp-accounting==0.7.0'
  printf '#!/bin/sh\nexec "%s" "$@"\n' "$1/dp-accounting/bin/python" >"$1/bin/dp-accounting-python"
  chmod +x "$1/bin/dp-accounting-python"
fi
if [ ! -x "$1/bin/biome" ] && command -v npm >/dev/null; then
  npm install --global --silent --prefix "$1" @biomejs/biome@2.6.11 typescript@5.9
fi
