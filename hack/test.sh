#!/usr/bin/env bash
# Runs every test, and goes on after a failure. "make test" sets its environment.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

say() { printf '==> %dm%02ds  %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$1"; }

# Download the modules first. After that, the proxy is a closed port, so that a
# request to any address except loopback fails.
say "Downloading any modules that are missing"
go mod download || exit
export HTTPS_PROXY=http://127.0.0.1:1 https_proxy=http://127.0.0.1:1 NO_PROXY='' no_proxy=''

say "Building with the race detector; the first build compiles the cloud SDKs, which takes several minutes"
export NODE_RECYCLER_BINARY=$PWD/.tools/node-recycler-race
CGO_ENABLED=1 go build -race -ldflags=-w -o "$NODE_RECYCLER_BINARY" . || exit

# The tests are short of CPU time, and not of memory.
export GOGC=300

# "make lint" runs go vet, which here would read the SDKs all over again.
with_race() { CGO_ENABLED=1 go test -race -vet=off -timeout 30m -p 2 "$@"; }

status=0

# The two groups run side by side, so that one uses the time in which the other waits.
say "Starting the end-to-end tests"
with_race -count=1 ./e2e &
end_to_end=$!

say "Testing the other packages, and the chart"
# shellcheck disable=SC2046 # it is a list
with_race $(go list ./... | grep -v -e /internal/sim -e /e2e) || status=1
with_race -count=1 ./e2e/chart ./e2e/bench || status=1
wait "$end_to_end" || status=1

# Requests fail if kube-proxy gets no CPU time, so only the simulator runs beside the real nodes,
# at the lowest priority. It has one goroutine for each world, so the race detector would only slow it down.
say "Testing on real nodes, and in the simulator"
nice -n 19 go test -vet=off -timeout 30m ./internal/sim &
simulator=$!
with_race -count=1 ./e2e/realnodes || status=1
wait "$simulator" || status=1

say "Done"
exit $status
