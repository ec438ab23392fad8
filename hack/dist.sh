#!/usr/bin/env bash
# Usage: dist.sh VERSION OS/ARCH...
# Fills dist/ with an archive for each platform, the chart, and their checksums.
set -euo pipefail
cd "$(dirname "$0")/.."

version=${1#v}
shift
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir "$stage/dist" "$stage/completions"

# First, as Helm refuses a version that is not semantic.
helm package chart --version "$version" --app-version "$version" --destination "$stage/dist" >/dev/null

build() { go build -ldflags "-s -w -X node-recycler/internal/cli.version=$version" -o "$1" .; }

GOOS=$(go env GOHOSTOS) GOARCH=$(go env GOHOSTARCH) build "$stage/host"
"$stage/host" completion bash >"$stage/completions/node-recycler.bash"
"$stage/host" completion zsh >"$stage/completions/_node-recycler"
"$stage/host" completion fish >"$stage/completions/node-recycler.fish"

for platform in "$@"; do
	name=node-recycler_${version}_${platform/\//_}
	echo "Building $name"
	mkdir "$stage/$name"
	GOOS=${platform%/*} GOARCH=${platform#*/} build "$stage/$name/node-recycler"
	cp -R LICENSE README.md docs "$stage/completions" "$stage/$name/"
	tar -C "$stage" -czf "$stage/dist/$name.tar.gz" "$name"
done

sum=(sha256sum)
command -v sha256sum >/dev/null || sum=(shasum -a 256)
(cd "$stage/dist" && "${sum[@]}" -- *.tar.gz *.tgz >checksums.txt)

rm -rf dist
mv "$stage/dist" dist
cat dist/checksums.txt
