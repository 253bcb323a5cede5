#!/usr/bin/env bash
# Packs a release archive and the chart, with their checksums.
# Usage: dist.sh BERTH_BINARY FOLDER
set -euo pipefail

binary=$(realpath "$1")
out=$(realpath -m "$2")
cd "$(dirname "$0")/.."
version=$("$binary" --version | cut -d ' ' -f 2)
name=berth-$version-linux-$(uname -m)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

mkdir -p "$out" "$stage/$name/completions"
cp -r "$binary" LICENSE README.md deploy docs wit "$stage/$name"
# These need the sources. The archive's own Dockerfile takes its binary.
rm "$stage/$name"/deploy/{dist.sh,demo.sh,Dockerfile.dockerignore}
mv "$stage/$name"/deploy/{release.Dockerfile,Dockerfile}
for shell in bash zsh fish; do
  "$binary" completions "$shell" >"$stage/$name/completions/berth.$shell"
done
tar --create --gzip --sort=name --owner=0 --group=0 --file "$out/$name.tar.gz" --directory "$stage" "$name"

cp LICENSE "$stage/$name/deploy/chart"
helm package "$stage/$name/deploy/chart" --version "$version" --app-version "$version" --destination "$out" >/dev/null
cd "$out"
sha256sum "$name.tar.gz" "berth-$version.tgz" | tee SHA256SUMS
