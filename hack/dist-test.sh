#!/usr/bin/env bash
# Usage: dist-test.sh VERSION
# Uses dist/ and a fresh clone as a newcomer would, outside the checkout.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
version=${1#v}
name=node-recycler_${version}_$(go env GOHOSTOS)_$(go env GOHOSTARCH)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

sum=(sha256sum)
command -v sha256sum >/dev/null || sum=(shasum -a 256)
(cd "$checkout/dist" && "${sum[@]}" -c checksums.txt)
cd "$work"

echo "== The chart"
helm template test "$checkout/dist/node-recycler-$version.tgz" >rendered.yaml
grep -F -m 1 "image: \"node-recycler:$version\"" rendered.yaml

echo "== The archive"
tar -xzf "$checkout/dist/$name.tar.gz"
for file in LICENSE README.md completions/{node-recycler.bash,_node-recycler,node-recycler.fish}; do
	[ -s "$name/$file" ] || { echo "The archive lacks $file" >&2 && exit 1; }
done
"$name/node-recycler" version | grep -F "node-recycler $version "
"$name/node-recycler" demo | tail -n 5

echo "== go run and go install, in a clone of the last commit"
git clone --quiet "file://$checkout" clone
(cd clone && go run ./cmd/demo | tail -n 5)
(cd clone && GOBIN=$work/bin go install .)
rm -rf clone
bin/node-recycler version
bin/node-recycler demo | tail -n 5
