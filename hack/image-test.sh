#!/usr/bin/env bash
# Usage: image-test.sh VERSION
# Builds the Dockerfile and runs the result, with no container engine and no
# registry: the builder image is put together from this machine's Go.
set -euo pipefail
cd "$(dirname "$0")/.."

version=$1
roots=/etc/ssl/certs/ca-certificates.crt
command -v buildah >/dev/null || { echo "buildah not found: apt-get install buildah" >&2 && exit 1; }

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# The storage is private, so none of the caller's images is touched.
buildah() { command buildah --root "$work/root" --runroot "$work/run" --storage-driver vfs "$@"; }

echo "== The builder image"
go mod download
builder=$(buildah from scratch)
files=$(buildah mount "$builder")
mkdir -p "$files/usr/local" "$files/tmp"
cp -RL "$(go env GOROOT)" "$files/usr/local/go"
# shellcheck disable=SC2046 # one word for each library
cp -L --parents /bin/sh "$roots" $(ldd /bin/sh | grep -o '/[^ ]*') "$files"
buildah config --env PATH=/usr/local/go/bin:/bin --env HOME=/tmp --env GOTOOLCHAIN=local --env GOPROXY=off \
	--env GOMODCACHE=/cache/mod --env GOCACHE=/cache/build "$builder"
buildah commit --quiet --rm "$builder" localhost/builder

echo "== The Dockerfile"
buildah build --isolation chroot --pull-never --build-arg BUILDER=localhost/builder --build-arg VERSION="$version" \
	--volume "$(go env GOMODCACHE):/cache/mod:ro" --volume "$(go env GOCACHE):/cache/build" --tag localhost/node-recycler .

echo "== The result"
inspect() { buildah inspect --type image --format "$1" localhost/node-recycler; }
[ "$(inspect '{{.OCIv1.Config.User}}')" = 65532:65532 ] || { echo "The image does not run as 65532:65532" >&2 && exit 1; }
entrypoint=$(inspect '{{index .OCIv1.Config.Entrypoint 0}}')
container=$(buildah from --pull-never localhost/node-recycler)
files=$(buildah mount "$container")
cmp "$roots" "$files$roots"
(cd "$files" && find . -type f -exec du -h {} +)

run() { buildah run --isolation chroot "$container" -- "$entrypoint" "$@"; }
run version | grep -F "node-recycler $version "
# The image has no zone files.
run windows --timezone Europe/Amsterdam >/dev/null
run demo | tail -n 5
